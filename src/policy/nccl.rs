//! What a profile asks of NCCL.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::base::document::Document;
use crate::base::text::nearest;
use crate::base::units::{Period, Rate, Size};

pub const COLLECTIVES: [&str; 11] = [
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "alltoallv",
    "alltoall",
    "broadcast",
    "sendrecv",
    "hypercube",
    "reduce",
    "gather",
    "scatter",
];

const MAX_FLOORS: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct NcclSpec {
    /// Each is one run of nccl-tests on this machine, or is looked for in the logs that are given.
    #[serde(default)]
    pub floors: Vec<NcclFloor>,
    /// What NCCL must use between nodes, which only a log of several nodes with `NCCL_DEBUG=INFO`
    /// can show.
    #[serde(default)]
    pub uses: BTreeSet<Feature>,
    /// Whether an image without nccl-tests leaves the run incomplete. Otherwise the floors are
    /// skipped.
    pub required: Option<bool>,
    /// Where the programs are, if not on the PATH or in a usual place.
    pub directory: Option<String>,
    /// For each run. The default is 5 minutes.
    pub timeout: Option<Period>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NcclFloor {
    /// Such as `all_reduce`, for the program `all_reduce_perf`.
    pub collective: String,
    /// Without one, sizes from 1 MiB to 1 GiB are run, and the floor holds for the largest.
    pub size: Option<Size>,
    /// The number of GPUs. The default is all of this machine's, or in a log any number.
    pub ranks: Option<usize>,
    /// The least bus bandwidth, such as `460 GB/s`. Without one, the run need only finish with the
    /// right values.
    pub min: Option<Rate>,
    /// With `true`, a figure that misses the limit only warns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub advisory: bool,
    /// Variables to run it with.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Where the figure comes from.
    pub source: Option<String>,
}

impl NcclSpec {
    pub fn validate(&self, document: &Document) -> miette::Result<()> {
        for (index, floor) in self.floors.iter().enumerate() {
            let name = &floor.collective;
            let cause = if index >= MAX_FLOORS {
                format!("there are more than {MAX_FLOORS} floors for NCCL")
            } else if floor.known_collective().is_none() {
                let meant = nearest(name, COLLECTIVES).unwrap_or(COLLECTIVES[0]);
                format!("nccl-tests has no collective {name:?}: did you mean {meant}?")
            } else if floor.ranks.is_some_and(|ranks| ranks < 2) || floor.size == Some(Size(0)) {
                "bus bandwidth needs two ranks or more, and a size above zero".into()
            } else if !floor.env.iter().all(is_valid_variable) {
                "a name or a value in \"env\" cannot be put in an environment".into()
            } else {
                continue;
            };
            return Err(document.reject(&format!("nccl/floors/{index}"), cause));
        }
        Ok(())
    }
}

fn is_valid_variable((name, value): (&String, &String)) -> bool {
    !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0')
}

/// As NCCL spells a variable that is meant for it. `None` for another program's.
pub fn variable_name(written: &str) -> Option<String> {
    let name = written.trim().to_uppercase();
    name.starts_with("NCCL_").then_some(name)
}

impl NcclFloor {
    pub(super) fn respell(&mut self) {
        self.collective.make_ascii_lowercase();
        for (name, value) in std::mem::take(&mut self.env) {
            self.env.insert(variable_name(&name).unwrap_or(name), value);
        }
    }

    pub fn known_collective(&self) -> Option<&'static str> {
        COLLECTIVES
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(&self.collective))
    }

    pub fn min_gigabytes_per_second(&self) -> Option<f64> {
        self.min.map(|rate| rate.bits_per_second() / 8e9)
    }

    /// Whether the floor is judged at `bytes`, in a run whose largest size, if known, is `largest`.
    pub fn applies_at(&self, bytes: u64, largest: Option<u64>) -> bool {
        match self.size {
            // A collective that splits its buffer rounds the size down to suit the number of ranks.
            Some(Size(size)) => bytes <= size && size - bytes <= size / 1000,
            None => Some(bytes) == largest,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
#[strum(serialize_all = "snake_case")]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    #[strum(to_string = "GPUDirect RDMA")]
    Gpudirect,
    DataDirect,
    #[strum(to_string = "SHARP")]
    Sharp,
}

impl Feature {
    pub const ALL: [Self; 3] = [Self::Gpudirect, Self::DataDirect, Self::Sharp];

    pub fn key(self) -> &'static str {
        match self {
            Self::Gpudirect => "gpudirect",
            Self::DataDirect => "data_direct",
            Self::Sharp => "sharp",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Gpudirect => {
                "make peermem or dma-buf work, and check NCCL_NET_GDR_LEVEL against the PCI \
                 topology"
            }
            Self::DataDirect => {
                "use NCCL 2.27.3 or later with a libmlx5 that has data_direct, and leave \
                 NCCL_IB_DATA_DIRECT on"
            }
            Self::Sharp => {
                "set NCCL_COLLNET_ENABLE=1, with the SHARP plugin on the library path and \
                 sharp_am running"
            }
        }
    }
}
