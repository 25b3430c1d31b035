//! Finds the commands in the manual's pages.

use regex::regex;

use crate::pages::manual;

#[derive(Debug)]
pub struct Command {
    /// Without its comment.
    pub text: String,
    /// The line of the page that it is on, which may say what it needs.
    pub line: String,
}

pub fn commands() -> Vec<Command> {
    let pages = manual();
    pages.iter().flat_map(|(_, page)| in_page(page)).collect()
}

pub fn in_page(page: &str) -> Vec<Command> {
    let mut commands = Vec::new();
    for (index, part) in page.split("```").enumerate() {
        let is_prose = index % 2 == 0;
        commands.extend(if is_prose { inline(part) } else { fenced(part) });
    }
    commands
}

fn fenced(block: &str) -> Vec<Command> {
    let block = block.replace("\\\n", " ");
    let (language, body) = block.split_once('\n').unwrap();
    let prompt = match language {
        "sh" => "",
        "console" => "$ ",
        "json" | "text" => return Vec::new(),
        _ => panic!("a block is of sh, console, json or text, and this is not:\n{block}"),
    };
    let mut commands = Vec::new();
    for line in body.lines().filter_map(|line| line.strip_prefix(prompt)) {
        let text = regex!("(^| )#.*").replace(line, "").trim().to_owned();
        if !text.is_empty() {
            let line = line.into();
            commands.push(Command { text, line });
        }
    }
    commands
}

fn inline(prose: &str) -> Vec<Command> {
    let mut commands = Vec::new();
    for span in regex!("`[^`]+`").find_iter(prose) {
        let text = span.as_str().trim_matches('`');
        let text = text.replace('\n', " ").replace("\\|", "|");
        if is_command(&text) {
            let before = prose[..span.start()].rsplit('\n').next().unwrap();
            let after = prose[span.end()..].split('\n').next().unwrap();
            let line = format!("{before}{text}{after}");
            commands.push(Command { text, line });
        }
    }
    commands
}

/// Prose names many programs, as in `docker save`. It gives a command to run if that is one of
/// this project's, or has a word for the reader to fill in.
fn is_command(span: &str) -> bool {
    let is_ours = regex!(r"\bimgvet |^(\w+=\S+ )*(scripts/|sudo |cargo \S+ )").is_match(span);
    let has_placeholder = regex!(r"^[a-z][\w-]* .*\b[A-Z][A-Z0-9]{2,}\b").is_match(span);
    let is_directory = regex!(r"^scripts/(images|lib|bench)(/\*?)?$").is_match(span);
    (is_ours || has_placeholder) && !is_directory
}

#[test]
fn commands_are_found_in_blocks_tables_and_prose() {
    let page = "Run `imgvet lint\nbom.json` after `docker save`, or `depmod RELEASE`.\n\
        | `dpkg -l \\| imgvet check -` | `ROUNDS=1 scripts/bench/disk` | `scripts/bench/*` |\n\
        ```sh\n# A comment\nanything \\\n--at all  # needs hardware\n```\n\
        ```console\n$ imgvet profiles\nimgvet: PASS\n```\n```text\nimgvet check\n```\n";
    let found: Vec<_> = in_page(page).into_iter().map(|it| it.text).collect();
    let expected = [
        "imgvet lint bom.json",
        "depmod RELEASE",
        "dpkg -l | imgvet check -",
        "ROUNDS=1 scripts/bench/disk",
        "anything  --at all",
        "imgvet profiles",
    ];
    assert_eq!(found, expected);
}
