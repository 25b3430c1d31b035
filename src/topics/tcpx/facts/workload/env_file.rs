//! Files of `NAME=VALUE` lines: a shell's or Docker's, and NCCL's own nccl.conf.

use miette::{bail, miette};
use regex::regex;

use super::{MAX_VALUE, Workload, require_nccls_spelling};
use crate::topics::settings::facts::environment::{self, Variable};

const ONE_PER_LINE: &str = "expected NAME=VALUE, one on each line";

/// What NCCL would pass over in silence is an error, since the user means it to count.
pub fn parse_nccl_conf(file: &str, bytes: &[u8]) -> miette::Result<Workload> {
    if bytes.contains(&0) {
        bail!("{file}:1: NCCL cannot read this encoding: save it as UTF-8");
    }
    let mut workload = Workload::new(file);
    let variables = environment::parse_nccl_conf(file, &String::from_utf8_lossy(bytes));
    for Variable {
        name, value, place, ..
    } in variables
    {
        let is_odd = name.contains(|c| !matches!(c, 'A'..='Z' | '0'..='9' | '_'));
        if is_odd && name.to_uppercase().contains("NCCL_") {
            let fix = "write NAME=VALUE and nothing else";
            bail!("{place}: NCCL would take {name:?} for the name: {fix}");
        }
        if value.contains('\r') {
            let fix = "save the file with LF line ends";
            bail!("{place}: NCCL would keep the carriage return in the value: {fix}");
        }
        workload.variables.insert(name, Ok(value));
    }
    Ok(workload)
}

/// What `env`, `export -p` and Docker's `--env-file` hold.
pub fn parse(file: &str, text: &str) -> miette::Result<Workload> {
    let mut workload = Workload::new(file);
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        assign(&mut workload, line.trim()).map_err(|cause| miette!("{file}:{number}: {cause}"))?;
    }
    if workload.variables.is_empty() {
        bail!("{file} sets no variable: expected lines of NAME=VALUE, or a Pod as JSON");
    }
    Ok(workload)
}

fn assign(workload: &mut Workload, line: &str) -> miette::Result<()> {
    let Some(assignment) =
        regex!(r"(?i)^(export\s+|declare\s+-x\s+|)([a-z_][a-z0-9_]*)\s*=\s*(.*)$").captures(line)
    else {
        if !line.starts_with('#') && line.contains("NCCL_") {
            bail!("{ONE_PER_LINE}");
        }
        // `env` prints other programs' values over several lines, which do no harm.
        return Ok(());
    };
    let (_, [command, name, value]) = assignment.extract();
    require_nccls_spelling(name)?;
    let is_nccl = name.starts_with("NCCL_");
    let is_shell = !command.is_empty();
    let value = match unquote(value) {
        Some((Some('\''), inner)) if inner.len() <= MAX_VALUE => Ok(inner.to_owned()),
        Some((None, bare)) if bare.contains(" NCCL_") && (is_nccl || is_shell) => {
            bail!("{ONE_PER_LINE}")
        }
        Some((None, bare)) if is_shell => {
            let bare = bare.trim_end_matches(';');
            if is_nccl && bare.contains(';') {
                bail!("a shell would end the value at its first ';': put it in quotes");
            }
            workload.expand(bare, regex!(r"\$\{([^{}]*)\}|\$(\w+)|(\$\(|`)"))
        }
        Some((_, inner)) => workload.expand(inner, regex!(r"\$\{([^{}]*)\}|\$(\w+)|(\$\(|`)")),
        None if is_nccl => bail!("the value's quotes do not end with the line"),
        None if is_shell && value.contains(" NCCL_") => bail!("{ONE_PER_LINE}"),
        None => Err("is quoted in a way that cannot be followed".into()),
    };
    workload.variables.insert(name.into(), value);
    Ok(())
}

/// The quote, if any, and the value without it and without a comment.
fn unquote(value: &str) -> Option<(Option<char>, &str)> {
    let Some(quote @ ('"' | '\'')) = value.chars().next() else {
        let comment = [" #", "\t#"].iter().filter_map(|it| value.find(it)).min();
        return Some((None, value[..comment.unwrap_or(value.len())].trim_end()));
    };
    let (inner, after) = value[1..].split_once(quote)?;
    let after = after.trim_start_matches([' ', '\t', ';']);
    (after.is_empty() || after.starts_with('#')).then_some((Some(quote), inner))
}
