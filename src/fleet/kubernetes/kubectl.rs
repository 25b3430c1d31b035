//! Runs the user's own kubectl, with their context and credentials.

use std::io::{self, BufReader, Read};
use std::time::Duration;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::api::List;
use crate::base::child::{Child, Ending};
use crate::base::units::Size;

const API_TIMEOUT: Duration = Duration::from_secs(120);
/// kubectl prints some 40 KiB for a cloud's node, and a cluster may have 5,000.
const MAX_LIST_BYTES: u64 = 512 << 20;
const MAX_MESSAGE_CHARS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run kubectl: {0}")]
    Start(#[from] io::Error),
    #[error("kubectl {ending}: {stderr}")]
    Failed { ending: Ending, stderr: String },
    #[error("cannot read the list that kubectl printed: {0}")]
    NoList(#[from] serde_json::Error),
}

pub struct Answer {
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub ending: Ending,
}

impl Answer {
    fn new(child: &Child, stdout: Vec<u8>, ending: Ending) -> Self {
        let stderr = String::from_utf8_lossy(child.stderr()).into_owned();
        Self {
            stdout,
            stderr,
            ending,
        }
    }

    pub fn success(self) -> Result<Vec<u8>, Error> {
        if self.ending.is_success() {
            return Ok(self.stdout);
        }
        Err(self.failure())
    }

    pub fn failure(&self) -> Error {
        // kubectl logs its retries first, and says last what went wrong.
        let last = self.stderr.lines().tail(2).join(" ");
        Error::Failed {
            ending: self.ending,
            stderr: last.chars().take(MAX_MESSAGE_CHARS).collect(),
        }
    }
}

#[derive(Clone)]
pub struct Kubectl {
    /// With none, the context's.
    namespace: Option<String>,
}

impl Kubectl {
    pub fn new(namespace: Option<String>) -> Self {
        Self { namespace }
    }

    pub fn command(&self, arguments: &[&str]) -> duct::Expression {
        let namespace = self.namespace.iter().map(|it| format!("--namespace={it}"));
        let arguments = arguments.iter().map(|it| it.to_string());
        duct::cmd("kubectl", namespace.chain(arguments))
    }

    /// The answer is parsed as it arrives, since only a small part of it is kept.
    pub fn list<T: DeserializeOwned>(&self, kind: &str, filters: &[&str]) -> Result<Vec<T>, Error> {
        let command = self.command(&[&["get", kind, "--output=json"], filters].concat());
        let mut child = start(&format!("get {kind}"), &command, API_TIMEOUT)?;
        let mut json = BufReader::new(child.by_ref().take(MAX_LIST_BYTES + 1));
        let list = serde_json::from_reader::<_, List<T>>(&mut json);
        // If kubectl fails, that is the better cause.
        io::copy(&mut json, &mut io::sink())?;
        let ending = child.end(Ending::TooMuchOutput(Size(MAX_LIST_BYTES)));
        Answer::new(&child, Vec::new(), ending).success()?;
        Ok(list?.items)
    }
}

/// A request that the API server answers at once. `what` is for the log.
pub fn call(what: &str, command: &duct::Expression) -> Result<Answer, Error> {
    call_within(what, command, API_TIMEOUT, MAX_LIST_BYTES)
}

pub fn call_within(
    what: &str,
    command: &duct::Expression,
    timeout: Duration,
    limit: u64,
) -> Result<Answer, Error> {
    let mut child = start(what, command, timeout)?;
    let (stdout, ending) = child.output(limit)?;
    Ok(Answer::new(&child, stdout, ending))
}

fn start(what: &str, command: &duct::Expression, timeout: Duration) -> io::Result<Child> {
    Child::start(
        &format!("kubectl {what}"),
        &command.stderr_capture(),
        timeout,
    )
}
