//! Environment variables, and the table of those that switch RDMA or GPUDirect off.

use std::collections::BTreeSet;

use crate::report::Capability;

/// NCCL cuts a value from its own file to this.
const MAX_CONF_VALUE: usize = 1023;

#[derive(Debug, Clone, PartialEq)]
pub struct Variable {
    pub name: String,
    pub value: String,
    /// `file:line`
    pub place: String,
    /// Whether only a branch of a script sets it.
    pub is_conditional: bool,
}

impl Variable {
    pub fn new(name: &str, value: &str, place: &str) -> Self {
        Self {
            name: name.into(),
            value: value.into(),
            place: place.into(),
            is_conditional: false,
        }
    }
}

/// What a setting takes away.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    Rdma,
    GpuDirect,
    Capability(Capability),
    /// Something that a workload may never use.
    Minor,
}

/// The machines on which a setting bears on NCCL's traffic.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fabric {
    Any,
    /// InfiniBand and RoCE.
    Verbs,
    Efa,
}

pub struct Switch {
    pub name: &'static str,
    pub is_off: fn(&str) -> bool,
    pub fabric: Fabric,
    pub loss: Loss,
    /// Follows "with NAME=VALUE".
    pub effect: &'static str,
}

/// From NCCL's source (`NCCL_PARAM`, and `ncclGetLevel` in graph/paths.cc), fi_efa(7) and
/// `ucx_info -f`.
pub const SWITCHES: &[Switch] = &[
    Switch {
        name: "NCCL_IB_DISABLE",
        is_off: |value| !is_zero(value) && !value.is_empty(),
        fabric: Fabric::Verbs,
        loss: Loss::Rdma,
        effect: "NCCL uses no RDMA device, and logs \"Using network Socket\"",
    },
    Switch {
        name: "NCCL_NET",
        is_off: |value| value.eq_ignore_ascii_case("socket"),
        fabric: Fabric::Any,
        loss: Loss::Rdma,
        effect: "NCCL sends over TCP, and logs \"Using network Socket\"",
    },
    Switch {
        name: "NCCL_NET",
        is_off: is_padded,
        fabric: Fabric::Any,
        loss: Loss::Rdma,
        effect: "NCCL takes the space or carriage return for part of the name, and stops with \
                 \"Failed to initialize any NET plugin\"",
    },
    Switch {
        name: "NCCL_NET_GDR_LEVEL",
        is_off: |value| value == "LOC" || (value.starts_with('0') && is_zero(value)),
        fabric: Fabric::Any,
        loss: Loss::GpuDirect,
        effect: "NCCL never uses GPUDirect RDMA, and copies through host memory",
    },
    Switch {
        name: "NCCL_NET_GDR_READ",
        is_off: is_zero,
        fabric: Fabric::Any,
        loss: Loss::Minor,
        effect: "NCCL copies what it sends through host memory",
    },
    Switch {
        name: "NCCL_DMABUF_ENABLE",
        is_off: is_zero,
        fabric: Fabric::Any,
        loss: Loss::Capability(Capability::Dmabuf),
        effect: "NCCL does not use dma-buf, and so has GPUDirect only through peermem",
    },
    Switch {
        name: "NCCL_IB_DATA_DIRECT",
        is_off: is_zero,
        fabric: Fabric::Verbs,
        loss: Loss::Capability(Capability::DataDirect),
        effect: "NCCL does not use data_direct",
    },
    Switch {
        name: "NCCL_NET_PLUGIN",
        is_off: |value| value.eq_ignore_ascii_case("none"),
        fabric: Fabric::Efa,
        loss: Loss::Rdma,
        effect: "NCCL does not load aws-ofi-nccl, which is its only way to EFA",
    },
    Switch {
        name: "FI_PROVIDER",
        is_off: leaves_efa_out,
        fabric: Fabric::Efa,
        loss: Loss::Rdma,
        effect: "libfabric does not use EFA",
    },
    Switch {
        name: "FI_PROVIDER",
        is_off: |value| is_padded(value) && is_one_of(value.trim(), &["efa"]),
        fabric: Fabric::Efa,
        loss: Loss::Rdma,
        effect: "libfabric takes the space or carriage return for part of the name, and finds no \
                 provider",
    },
    Switch {
        name: "FI_EFA_USE_DEVICE_RDMA",
        is_off: |value| is_one_of(value, &["0", "no", "false", "off"]),
        fabric: Fabric::Efa,
        loss: Loss::GpuDirect,
        effect: "libfabric does not use EFA's RDMA reads and writes",
    },
    Switch {
        name: "UCX_TLS",
        is_off: has_no_rdma_transport,
        fabric: Fabric::Verbs,
        loss: Loss::Minor,
        effect: "UCX, and MPI on it, use no RDMA device",
    },
    Switch {
        name: "UCX_IB_GPU_DIRECT_RDMA",
        is_off: |value| is_one_of(value, &["0", "n", "no", "off"]),
        fabric: Fabric::Verbs,
        loss: Loss::Minor,
        effect: "UCX, and MPI on it, do not use GPUDirect RDMA",
    },
];

/// NCCL uses no shell: all after the first `=` is the value, a carriage return too, and a name's
/// first value wins.
pub fn parse_nccl_conf(path: &str, text: &str) -> Vec<Variable> {
    let mut names = BTreeSet::new();
    let mut variables = Vec::new();
    for (line, number) in text.split('\n').zip(1..) {
        if let Some((name, value)) = line.split_once('=')
            && !name.contains('#')
            && names.insert(name)
        {
            let value = &value[..value.floor_char_boundary(MAX_CONF_VALUE)];
            variables.push(Variable::new(name, value, &format!("{path}:{number}")));
        }
    }
    variables
}

/// The value that counts, of variables that are listed with the strongest first.
pub fn in_effect<'a>(variables: &'a [Variable], name: &str) -> Option<&'a Variable> {
    let mut named = variables.iter().filter(|variable| variable.name == name);
    named.find(|variable| !variable.is_conditional)
}

fn is_padded(value: &str) -> bool {
    value != value.trim()
}

/// libfabric and UCX take their words in any letter case.
fn is_one_of(value: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(value))
}

/// NCCL reads a number with strtoll, so a word or a quoted number is 0. An empty value is unset.
fn is_zero(value: &str) -> bool {
    let number = value.trim_start().trim_start_matches(['+', '-']);
    let digits = number.strip_prefix("0x").unwrap_or(number);
    let mut digits = digits.chars().take_while(char::is_ascii_digit);
    !value.is_empty() && digits.all(|digit| digit == '0')
}

/// A list of transports, or of those to leave out if it starts with `^`.
fn has_no_rdma_transport(value: &str) -> bool {
    const RDMA: [&str; 5] = ["all", "ib", "rc", "dc", "ud"];
    if let Some(excluded) = value.strip_prefix('^') {
        return excluded.split(',').any(|transport| transport == "ib");
    }
    let mut families = value.split(',').flat_map(|it| it.split(['_', ':']).next());
    !value.is_empty() && !families.any(|family| RDMA.contains(&family))
}

/// A list of providers, or of those to leave out if it starts with `^`.
fn leaves_efa_out(value: &str) -> bool {
    let names_efa = value.to_lowercase().contains("efa");
    if value.starts_with('^') {
        return names_efa;
    }
    !value.is_empty() && !names_efa
}
