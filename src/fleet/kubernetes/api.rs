//! The few fields of Kubernetes' objects that a run reads.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::base::hostlist::MAX_NODES;

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(deserialize_with = "few_items")]
    pub items: Vec<T>,
}

fn few_items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(array: D) -> Result<Vec<T>, D::Error> {
    array.deserialize_seq(Items(Vec::new()))
}

/// Counts the items as they come: no list is longer than the largest fleet.
struct Items<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<Vec<T>, A::Error> {
        while let Some(item) = array.next_element()? {
            if self.0.len() == MAX_NODES {
                return Err(A::Error::custom(format!(
                    "it has more than {MAX_NODES} items"
                )));
            }
            self.0.push(item);
        }
        Ok(self.0)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Deserialize)]
pub struct Taint {
    pub key: String,
    pub effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Vec<Condition>,
    addresses: Vec<Address>,
    pub allocatable: BTreeMap<String, String>,
    pub node_info: NodeInfo,
}

#[derive(Deserialize)]
struct Address {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub architecture: String,
    pub operating_system: String,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Where the other nodes reach it.
    pub fn address(&self) -> Option<IpAddr> {
        let mut addresses = self.status.addresses.iter();
        addresses
            .find(|it| it.kind == "InternalIP")?
            .address
            .parse()
            .ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Clone, Copy, PartialEq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Reason>,
    pub terminated: Option<Reason>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reason {
    pub reason: String,
    pub message: String,
}

impl Pod {
    pub fn job(&self) -> Option<&str> {
        self.metadata.labels.get("job-name").map(String::as_str)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Each cluster names its GPUs and ports as it likes, so any extended resource or claim counts.
    pub fn holds_devices(&self) -> bool {
        let containers = self
            .spec
            .containers
            .iter()
            .chain(&self.spec.init_containers);
        let mut limits = containers.flat_map(|it| &it.resources.limits);
        let has_resource = limits.any(|(name, amount)| name.contains('/') && amount != "0");
        !self.has_ended() && (has_resource || !self.spec.resource_claims.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: Metadata,
    pub message: String,
}
