//! The structure of a shell script: its commands, and which of them run only on a branch.
//! It takes any text, and passes over what it does not understand.

use std::iter::Peekable;
use std::rc::Rc;
use std::vec::IntoIter;

use super::tokens::{self, Token};

const MAX_NESTING: usize = 40;
const ARM_ENDS: [&str; 4] = [";;", ";&", ";;&", "esac"];

/// Words are as written, with their quotes.
#[derive(Debug)]
pub enum Node {
    Command {
        words: Vec<String>,
        outputs: Vec<String>,
        line: usize,
    },
    /// The body of an `if` or a `while`, or what follows `&&` or `||`.
    Branch(Vec<Node>),
    Subshell(Vec<Node>),
    Case {
        word: String,
        arms: Vec<Arm>,
    },
    For {
        variable: String,
        items: Vec<String>,
        body: Vec<Node>,
    },
    Function {
        name: String,
        body: Rc<[Node]>,
    },
}

#[derive(Debug)]
pub struct Arm {
    pub patterns: Vec<String>,
    pub body: Vec<Node>,
}

#[derive(Debug, thiserror::Error)]
#[error("its blocks are nested more than {MAX_NESTING} deep")]
pub struct TooDeep;

type Parsed = Result<Vec<Node>, TooDeep>;

pub fn parse(text: &str) -> Parsed {
    parse_tokens(tokens::split(text))
}

pub fn parse_tokens(tokens: Vec<(Token, usize)>) -> Parsed {
    let tokens = tokens.into_iter().peekable();
    Parser { tokens, depth: 0 }.list(&[])
}

struct Parser<'a> {
    tokens: Peekable<IntoIter<(Token<'a>, usize)>>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn peek(&mut self) -> Option<&'a str> {
        let (Token::Word(text) | Token::Operator(text)) = self.tokens.peek()?.0;
        Some(text)
    }

    fn take(&mut self, text: &str) -> bool {
        self.peek() == Some(text) && self.tokens.next().is_some()
    }

    fn word(&mut self) -> Option<String> {
        match self
            .tokens
            .next_if(|(token, _)| matches!(token, Token::Word(_)))
        {
            Some((Token::Word(word), _)) => Some(word.into()),
            _ => None,
        }
    }

    fn skip_line_ends(&mut self) {
        while self.take(";") {}
    }

    /// Commands up to one of the `ends`, which is left.
    fn list(&mut self, ends: &[&str]) -> Parsed {
        let mut nodes = Vec::new();
        while self.peek().is_some_and(|next| !ends.contains(&next)) {
            if self.take("&&") || self.take("||") {
                self.skip_line_ends();
                nodes.push(Node::Branch(self.command()?));
            } else {
                nodes.extend(self.command()?);
            }
        }
        Ok(nodes)
    }

    /// Commands up to `end`, which is taken.
    fn block(&mut self, end: &str) -> Parsed {
        let nodes = self.list(&[end])?;
        self.take(end);
        Ok(nodes)
    }

    fn command(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(TooDeep);
        }
        while self.take("!") {}
        let nodes = if self.take("if") {
            self.conditional()?
        } else if self.take("while") || self.take("until") {
            let mut nodes = self.block("do")?;
            nodes.push(Node::Branch(self.block("done")?));
            nodes
        } else if self.take("for") {
            self.for_loop()?
        } else if self.take("case") {
            self.case()?
        } else if self.take("{") {
            self.block("}")?
        } else if self.take("(") {
            vec![Node::Subshell(self.block(")")?)]
        } else if self.take("[[") {
            while !self.take("]]") && self.tokens.next().is_some() {}
            Vec::new()
        } else if self.take("function") {
            let name = self.word().unwrap_or_default();
            self.function(name)?
        } else {
            self.simple()?
        };
        self.depth -= 1;
        Ok(nodes)
    }

    fn conditional(&mut self) -> Parsed {
        let mut nodes = self.block("then")?;
        loop {
            nodes.push(Node::Branch(self.list(&["elif", "else", "fi"])?));
            if self.take("elif") {
                nodes.push(Node::Branch(self.block("then")?));
            } else if !self.take("else") {
                self.take("fi");
                return Ok(nodes);
            }
        }
    }

    fn for_loop(&mut self) -> Parsed {
        let variable = self.word().unwrap_or_default();
        let mut items = vec!["\"$@\"".into()];
        if self.take("in") {
            items = std::iter::from_fn(|| self.word()).collect();
        }
        self.skip_line_ends();
        self.take("do");
        let body = self.block("done")?;
        Ok(vec![Node::For {
            variable,
            items,
            body,
        }])
    }

    fn case(&mut self) -> Parsed {
        let word = self.word().unwrap_or_default();
        self.skip_line_ends();
        self.take("in");
        self.skip_line_ends();
        let mut arms = Vec::new();
        while !self.take("esac") && self.peek().is_some() {
            let mut patterns = Vec::new();
            while !self.take(")")
                && let Some((token, _)) = self.tokens.next()
            {
                if let Token::Word(pattern) = token {
                    patterns.push(pattern.into());
                }
            }
            let body = self.list(&ARM_ENDS)?;
            arms.push(Arm { patterns, body });
            self.tokens
                .next_if(|(token, _)| matches!(token, Token::Operator(_)));
            self.skip_line_ends();
        }
        Ok(vec![Node::Case { word, arms }])
    }

    fn function(&mut self, name: String) -> Parsed {
        if self.take("(") {
            self.take(")");
        }
        self.skip_line_ends();
        let body = self.command()?.into();
        Ok(vec![Node::Function { name, body }])
    }

    /// Takes at least one token, if there is any.
    fn simple(&mut self) -> Parsed {
        let line = self.tokens.peek().map_or(0, |(_, line)| *line);
        let mut words = Vec::new();
        let mut outputs = Vec::new();
        let mut is_redirected = false;
        loop {
            if let Some(word) = self.word() {
                words.push(word);
            } else if let Some(operator) = self.peek()
                && operator.contains(['<', '>'])
            {
                self.tokens.next();
                is_redirected = true;
                let file = self.word();
                if operator.ends_with('>') {
                    outputs.extend(file.filter(|file| file != "/dev/null"));
                }
            } else {
                break;
            }
        }
        if words.len() == 1 && self.peek() == Some("(") {
            return self.function(words.remove(0));
        }
        if words.is_empty() && !is_redirected {
            self.tokens.next();
            return Ok(Vec::new());
        }
        Ok(vec![Node::Command {
            words,
            outputs,
            line,
        }])
    }
}
