//! RDMA ports: that they are there, that libibverbs can open them, and that their links are up.

use itertools::Itertools;

use super::{Check, Machine};
use crate::base::text::{count, list};
use crate::policy::hardware::{LinkLayer, Nics};
use crate::report::{CheckId, Culprit, Finding};
use crate::topics::Need;
use crate::topics::containers::checks::PROBE_INSIDE;
use crate::topics::live::facts::pci::PciKind;
use crate::topics::live::facts::port::Port;
use crate::topics::live::facts::{Devices, VendorFault};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::DeviceNics,
        needs: Need::Device,
        summary: "The machine has the fabric ports that the profile counts on",
        why: "Ports are read from sysfs, so they are counted whether or not libibverbs works. \
              Storage, front-end and management ports do not count, and each is listed as a skip. \
              A NIC on the PCI bus with no RDMA device usually means that its driver did not load.",
        remedy: "load the NIC's RDMA driver and read dmesg for its error, or use the profile of \
                 this machine",
        run: |context| Machine::judge(context, present),
    },
    Check {
        id: CheckId::DeviceVerbs,
        needs: Need::Device,
        summary: "The image's own libibverbs loads, and lists and opens every RDMA device",
        why: "libibverbs silently leaves out a device that has no provider or no node under \
              /dev/infiniband, and NCCL then falls back to sockets. It is asked in a child \
              process, so a crash or a hang is a finding too.",
        remedy: "install libibverbs and the NIC's provider from one source, and load ib_uverbs",
        run: |context| Machine::judge(context, verbs),
    },
    Check {
        id: CheckId::DevicePort,
        needs: Need::Device,
        summary: "Each port is active, has an address, and came up at the profile's rate",
        why: "An InfiniBand port stays in INIT until a subnet manager configures it, and a RoCE \
              port is of no use without a GID. A port that nothing counts on only warns.",
        remedy: "check the cable and the switch port, and that the interface is up",
        run: |context| Machine::judge(context, ports),
    },
];

/// The failures of ports that are counted on and are not there.
pub(super) fn missing(machine: &Machine) -> Vec<Finding> {
    let nics = &machine.context.policy.profile.nics;
    let all = &machine.live.ports;
    let mut findings = Vec::new();
    for name in nics.named() {
        if !all.iter().any(|port| port.is_named(name)) {
            let finding = Finding::fail(name, format!("there is no RDMA port {name}"));
            findings.push(finding.expected(name));
        }
    }
    let wanted = nics.count.unwrap_or(nics.are_required().into());
    let selected = machine.fabric.size();
    if findings.is_empty() && selected < wanted {
        let mut words = Vec::from_iter(nics.driver.clone());
        words.extend(nics.link_layer.map(|layer| layer.to_string()));
        words.push("RDMA port".into());
        let expected = count(wanted, &words.join(" "));
        let message = format!("the profile counts on {expected}, and the machine has {selected}");
        let finding = Finding::fail("nics", message + &note_left_out(machine));
        findings.push(finding.expected(expected));
    }
    let found = match all.as_slice() {
        [] => "none".into(),
        _ => list(all.iter().map(|it| format!("{} ({})", it.name, it.driver))),
    };
    findings
        .into_iter()
        .map(|finding| finding.found(&found).evidence("/sys/class/infiniband"))
        .collect()
}

fn note_left_out(machine: &Machine) -> String {
    match machine.fabric.left_out.as_slice() {
        [] => String::new(),
        ports => format!("; left out: {}", list(ports.iter().map(|(it, _)| &it.name))),
    }
}

fn present(machine: &Machine) -> Vec<Finding> {
    let mut findings = missing(machine);
    if findings.is_empty() {
        findings.push(summary(machine));
    }
    for (port, reason) in &machine.fabric.left_out {
        let finding = Finding::skip(&port.name, format!("left out: {reason}"));
        findings.push(finding.evidence(port.directory()));
    }
    findings
}

fn summary(machine: &Machine) -> Finding {
    let Machine { live, ports, .. } = machine;
    if !ports.is_empty() {
        let names = list(ports.iter().map(|port| &port.name));
        let message = format!("{}: {names}", count(ports.len(), "RDMA port"));
        return Finding::pass("nics", message + &note_left_out(machine));
    }
    let mut on_bus = Vec::new();
    for device in live.pci.0.values() {
        if let PciKind::RdmaNic(family) = device.kind {
            on_bus.push((family, &device.address));
        }
    }
    if !live.ports.is_empty() || on_bus.is_empty() {
        return Finding::skip("nics", live.why_no_port());
    }
    let message = format!(
        "the PCI bus has {} NICs ({}), but the kernel has no RDMA device",
        on_bus
            .iter()
            .map(|(family, _)| family)
            .unique()
            .join(" and "),
        list(on_bus.iter().map(|(_, address)| address))
    );
    Finding::warn("nics", message)
}

fn verbs(machine: &Machine) -> Vec<Finding> {
    let ports = &machine.ports;
    match &machine.live.verbs {
        Ok(devices) => all_open(machine, devices),
        Err(fault @ VendorFault::NotLoaded(_)) if ports.is_empty() => {
            vec![Finding::skip("libibverbs", fault)]
        }
        Err(fault @ VendorFault::NotLoaded(_)) if machine.context.has_containers() => {
            let message = format!("the host has no libibverbs to ask the NICs through: {fault}");
            vec![Finding::unknown("libibverbs", message).fix(PROBE_INSIDE)]
        }
        Err(fault) => {
            let message = format!("libibverbs cannot be used: {fault}");
            let finding = Finding::fault(!ports.is_empty(), "libibverbs", message);
            match fault {
                VendorFault::NotLoaded(_) => vec![finding.blames(Culprit::Image)],
                _ => vec![finding],
            }
        }
    }
}

/// Missing nodes have one cause, so the first stands for them all.
fn all_open(machine: &Machine, devices: &Devices) -> Vec<Finding> {
    let mut first_without_node = None;
    let mut findings = Vec::new();
    for port in &machine.ports {
        let mut finding = opens(machine, devices, port);
        if machine.live.lacks_node(port) {
            let first = first_without_node.get_or_insert(&port.name);
            finding = finding.follows(CheckId::DeviceVerbs, first);
        }
        findings.push(finding);
    }
    findings
}

pub(super) fn opens(machine: &Machine, devices: &Devices, port: &Port) -> Finding {
    let Port { name, device, .. } = port;
    let node = machine.live.nodes.get(device);
    let unlisted = format!("libibverbs does not list {device}");
    let finding = match (devices.listed.get(device), node) {
        (Some(Ok(_)), _) => Finding::pass(name, "libibverbs lists and opens it"),
        (Some(Err(cause)), _) => Finding::fail(name, format!("{device} cannot be opened: {cause}")),
        (None, None) => Finding::fail(name, format!("{unlisted}: ib_uverbs does not serve it"))
            .blames(Culprit::Image)
            .fix("modprobe ib_uverbs, and load it at boot"),
        (None, Some(node)) if node.mode.is_none() => {
            Finding::fail(name, format!("{unlisted}: {} is missing", node.path))
                .fix("let udev make the node; a container must be given /dev/infiniband")
        }
        (None, Some(_)) => {
            let mut message = format!("{unlisted}: no provider took it, or its node is hidden");
            if let Some(remark) = &devices.remark {
                message += &format!(" ({remark})");
            }
            Finding::fail(name, message)
                .blames(Culprit::Image)
                .follows(CheckId::RdmaProvider, "*")
        }
    };
    finding.evidence_from(node.map(|node| &node.path))
}

pub(super) fn ports(machine: &Machine) -> Vec<Finding> {
    let nics = &machine.context.policy.profile.nics;
    let ports = machine.ports.iter();
    ports
        .map(|port| link(nics, port).evidence(port.directory()))
        .collect()
}

/// For `bandwidth.rdma`, in case the device stage is not run.
pub(super) fn unmeasured(machine: &Machine) -> Vec<Finding> {
    let ports = machine.ports.iter();
    ports
        .filter_map(|port| Some(unreadable(port)?.follows(CheckId::DevicePort, &port.name)))
        .collect()
}

fn unreadable(port: &Port) -> Option<Finding> {
    let finding = Finding::unreadable(&port.name, port.unreadable.as_ref()?);
    Some(finding.fix("read dmesg for the NIC's error, and reload its driver or reboot"))
}

fn link(nics: &Nics, port: &Port) -> Finding {
    if let Some(finding) = unreadable(port) {
        return finding;
    }
    let is_required = nics.are_required();
    let state = port.describe_state();
    if port.link_layer == LinkLayer::Infiniband && port.state == "INIT" {
        let message = match port.subnet_manager_lid {
            0 => "the link is up, but no subnet manager has reached it",
            _ => "the link is up, but its subnet manager has not activated it",
        };
        let fix = "start a subnet manager on the fabric; between two hosts or ports, load ib_umad \
                   and run opensm";
        return Finding::fault(is_required, &port.name, message)
            .expected("ACTIVE")
            .found(state)
            .blames(Culprit::Machine)
            .fix(fix);
    }
    if !port.is_active() {
        let message = format!("the port is {state}");
        let finding = Finding::fault(is_required, &port.name, message)
            .expected("ACTIVE")
            .found(state);
        // An Ethernet port is also down if nothing brought its interface up.
        return match port.link_layer {
            LinkLayer::Infiniband => finding.blames(Culprit::Machine),
            _ => finding,
        };
    }
    if port.gids.is_empty() {
        return Finding::fault(
            is_required,
            &port.name,
            "the port has no GID, so nothing can address it",
        )
        .fix("switch RoCE on, and give the interface an address");
    }
    if !port.is_software && !port.family().reports_rate {
        return Finding::pass(&port.name, "active; its driver does not tell the true rate");
    }
    let rate = match port.rate {
        Some(rate) => format!("{rate} Gb/s"),
        None => "no stated rate".into(),
    };
    if let Some(least) = nics.link
        && port
            .rate
            .is_none_or(|rate| rate * 1e9 < least.bits_per_second())
    {
        let message = format!("the link came up at {rate}, below the profile's {least}");
        return Finding::fail(&port.name, message)
            .expected(least)
            .found(rate)
            .blames(Culprit::Machine)
            .fix("reseat or replace the cable, and check the switch port's speed");
    }
    if port.is_software {
        let interface = port.interface.as_deref().unwrap_or("its interface");
        return Finding::pass(&port.name, format!("active, in software on {interface}"));
    }
    Finding::pass(&port.name, format!("active, {} at {rate}", port.link_layer))
}
