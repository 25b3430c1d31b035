//! `imgvet fleet --kubernetes`: checks each node of a pool in a Pod of its own.
//!
//! The nodes go in batches. A batch's Jobs are made, watched and removed together, so the calls to
//! the API server grow with the number of nodes, and what is in memory with the size of a batch.

mod api;
mod batch;
mod jobs;
mod kubectl;
mod manifest;
mod obstacle;
mod payload;
mod reports;

use std::path::PathBuf;
use std::time::Duration;

use miette::{bail, miette};
use ring::rand::{SecureRandom, SystemRandom};

use self::api::Node;
pub use self::jobs::stop;
use self::kubectl::Kubectl;
pub use self::payload::{CheckCommand, Input};
use crate::base::console::progress;

pub struct Launch {
    pub selector: Option<String>,
    pub namespace: Option<String>,
    /// One that holds imgvet. With none, this binary is streamed into the stock image.
    pub image: Option<String>,
    /// The most nodes in a batch.
    pub parallel: usize,
    /// Whether to measure on a node whose devices a workload holds.
    pub measure_busy: bool,
    /// For a Pod to start.
    pub start_timeout: Duration,
    /// For a Pod that has started to give its report.
    pub deadline: Duration,
    pub check: CheckCommand,
    pub directory: PathBuf,
}

/// One run on one cluster.
struct Session<'a> {
    launch: &'a Launch,
    kubectl: Kubectl,
    /// In the name and the labels of all that the run makes.
    id: String,
}

impl<'a> Session<'a> {
    fn new(launch: &'a Launch) -> miette::Result<Self> {
        Ok(Self {
            launch,
            kubectl: Kubectl::new(launch.namespace.clone()),
            id: random_hex::<5>()?,
        })
    }

    /// By name, which keeps the nodes of a pool together.
    fn nodes(&self) -> miette::Result<Vec<Node>> {
        let selector = self.launch.selector.as_deref().unwrap_or_default();
        let nodes = self
            .kubectl
            .list("nodes", &[&format!("--selector={selector}")]);
        let mut nodes: Vec<Node> =
            nodes.map_err(|error| miette!("cannot list the nodes: {error}"))?;
        if nodes.is_empty() && selector.is_empty() {
            bail!("the cluster has no nodes");
        }
        if nodes.is_empty() {
            bail!("no node has the labels {selector}");
        }
        nodes.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(nodes)
    }
}

/// Writes a report for every selected node, whatever becomes of its Pod. Gives each node's name
/// and file.
pub fn run(launch: &Launch) -> miette::Result<Vec<(String, PathBuf)>> {
    let session = Session::new(launch)?;
    let nodes = session.nodes()?;
    let files = nodes.iter().map(|node| reports::begin(&session, node));
    let files: Vec<_> = files.collect::<miette::Result<_>>()?;
    let payload = payload::Payload::new(launch, &random_hex::<32>()?)?;
    let mut done = 0;
    for batch in batches(&nodes, launch.parallel) {
        let (running, waiting) = (batch.len(), nodes.len() - done - batch.len());
        progress(&format!(
            "nodes: {done} done, {running} running, {waiting} waiting"
        ));
        batch::run(&session, &payload, batch, done)?;
        done += running;
    }
    let names = nodes.iter().map(|node| node.name().into());
    Ok(names.zip(files).collect())
}

/// The Jobs that a run would make, as `kubectl create` reads them. It only reads the cluster.
pub fn dry_run(launch: &Launch) -> miette::Result<String> {
    let session = Session::new(launch)?;
    let nodes = session.nodes()?;
    let mut tasks = Vec::new();
    for (number, node) in nodes.iter().enumerate() {
        match batch::plan(&session, node, number)? {
            Ok(task) => tasks.push(task),
            Err(obstacle) => progress(&format!("{} gets no Pod: {}", node.name(), obstacle.cause)),
        }
    }
    Ok(format!("{:#}\n", manifest::jobs(&session, &tasks)))
}

/// Of nearly one size, so that the last node is not left without a peer.
fn batches<T>(mut nodes: &[T], most: usize) -> Vec<&[T]> {
    let mut batches = Vec::new();
    for left in (1..=nodes.len().div_ceil(most)).rev() {
        let (batch, rest) = nodes.split_at(nodes.len().div_ceil(left));
        batches.push(batch);
        nodes = rest;
    }
    batches
}

fn random_hex<const BYTES: usize>() -> miette::Result<String> {
    let mut bytes = [0; BYTES];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| miette!("the system gives no random numbers"))?;
    Ok(hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_hold_every_node_keep_to_the_limit_and_leave_none_alone() {
        for count in 2..100 {
            let nodes: Vec<_> = (0..count).collect();
            for most in 3..20 {
                let batches = batches(&nodes, most);
                assert_eq!(batches.concat(), nodes);
                assert!(batches.iter().all(|it| (2..=most).contains(&it.len())));
            }
        }
    }
}
