//! RDMA ports from sysfs, which shows them whether or not libibverbs can.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use super::system::System;
use crate::base::version::natural;
use crate::base::{Evidence, Unreadable};
use crate::policy::hardware::LinkLayer;
use crate::policy::nic::Transport;
use crate::topics::live::facts::DeviceNode;
use crate::topics::live::facts::counters::{COUNTERS, ErrorCounts};
use crate::topics::live::facts::port::{Gid, Port};

const DEVICES: &str = "/sys/class/infiniband";
const VERBS_DEVICES: &str = "/sys/class/infiniband_verbs";
/// Each is compared with the others. Eight NICs with all their virtual functions have 1,024.
const MAX_PORTS: usize = 4096;

/// A port that cannot be read is listed too, with the cause.
pub fn read(system: &System) -> Evidence<Vec<Port>> {
    let mut devices = system.files.list(DEVICES)?;
    devices.sort_by(|one, other| natural(one, other));
    let mut ports = Vec::new();
    for device in &devices {
        // If they cannot be listed, reading the first says why.
        let numbers = system.numbered(&format!("{DEVICES}/{device}/ports"));
        for number in numbers.unwrap_or_else(|_| vec![1]) {
            if ports.len() == MAX_PORTS {
                let cause = format!("it has more than {MAX_PORTS} ports");
                return Err(Unreadable::new(DEVICES, cause));
            }
            let mut port = identify(system, device, number);
            port.unreadable = read_link(system, &mut port).err();
            ports.push(port);
        }
    }
    Ok(ports)
}

pub fn read_one(system: &System, device: &str, number: u8) -> Evidence<Port> {
    let mut port = identify(system, device, number);
    read_link(system, &mut port)?;
    Ok(port)
}

/// What the device is, which the kernel knows without asking it.
fn identify(system: &System, device: &str, number: u8) -> Port {
    let home = format!("{DEVICES}/{device}");
    let is_iwarp = enum_name(system, &format!("{home}/node_type")).is_ok_and(|it| it == "RNIC");
    let parent = system.text(&format!("{home}/parent"));
    let description = system.text(&format!("{home}/node_desc"));
    let mut port = Port {
        name: device.into(),
        device: device.into(),
        number,
        is_software: parent.is_some() || description.is_some_and(|it| it.contains("iWARP stack")),
        interface: parent,
        link_layer: LinkLayer::Unknown,
        ..Port::default()
    };
    if port.is_software {
        // It is on no bus.
        port.driver = if is_iwarp { "siw" } else { "rxe" }.into();
        port.model = Some(format!("{} (software)", port.driver));
    } else {
        read_hardware(system, &home, &mut port);
    }
    port.transport = if is_iwarp {
        Transport::Other
    } else {
        port.family().transport
    };
    port
}

fn read_link(system: &System, port: &mut Port) -> Evidence<()> {
    let home = format!("{DEVICES}/{}", port.device);
    let directory = port.directory();
    if system.files.list(&format!("{home}/ports"))?.len() > 1 {
        port.name = format!("{}:{}", port.device, port.number);
    }
    let path = format!("{directory}/link_layer");
    port.link_layer = match system.required(&path)?.as_str() {
        "InfiniBand" => LinkLayer::Infiniband,
        "Ethernet" => LinkLayer::Ethernet,
        "Unknown" => LinkLayer::Unknown,
        _ => return Err(Unreadable::new(path, "it names no link layer")),
    };
    port.gids = gids(system, &directory)?;
    port.pkeys = pkeys(system, &directory)?;
    port.physical_state = enum_name(system, &format!("{directory}/phys_state"))?;
    port.state = enum_name(system, &format!("{directory}/state"))?;
    let manager = system.hexadecimal(&format!("{directory}/sm_lid"));
    port.subnet_manager_lid = manager.unwrap_or(0) as u16;
    if port.family().reports_rate {
        let rate = system.number::<f64>(&format!("{directory}/rate"));
        port.rate = rate.filter(|rate| rate.is_normal() && *rate > 0.0);
    }
    if port.interface.is_none() {
        port.interface = interface(system, &home, port);
    }
    Ok(())
}

fn read_hardware(system: &System, home: &str, port: &mut Port) {
    if let Some(driver) = system.link_name(&format!("{home}/device/driver")) {
        let driver = driver.trim_end_matches("_core").trim_end_matches(".sf");
        port.driver = driver.into();
    }
    port.model = system.text(&format!("{home}/hca_type"));
    port.board = system.text(&format!("{home}/board_id"));
    port.firmware = system.text(&format!("{home}/fw_ver"));
    let bus = system.link_name(&format!("{home}/device/subsystem"));
    if bus.as_deref() == Some("pci") {
        port.pci = system.link_name(&format!("{home}/device"));
    }
}

/// The name in an attribute such as `4: ACTIVE`.
fn enum_name(system: &System, path: &str) -> Evidence<String> {
    match system.required(path)?.split_once(": ") {
        Some((_, name)) => Ok(name.into()),
        None => Err(Unreadable::new(path, "it is not a number and a name")),
    }
}

/// The interface of one of the port's GIDs, or else the device's own.
fn interface(system: &System, home: &str, port: &Port) -> Option<String> {
    for gid in &port.gids {
        let path = format!("{}/gid_attrs/ndevs/{}", port.directory(), gid.index);
        if let Some(interface) = system.text(&path) {
            return Some(interface);
        }
    }
    let own = system.files.list(&format!("{home}/device/net")).ok()?;
    own.into_iter().nth(port.number.checked_sub(1)?.into())
}

fn gids(system: &System, directory: &str) -> Evidence<Vec<Gid>> {
    let mut gids = Vec::new();
    for index in system.numbered(&format!("{directory}/gids"))? {
        // An empty InfiniBand entry keeps the subnet's prefix.
        if let Some(text) = system.text(&format!("{directory}/gids/{index}"))
            && let Ok(address) = text.parse::<Ipv6Addr>()
            && address.to_bits() as u64 != 0
        {
            let kind = system.text(&format!("{directory}/gid_attrs/types/{index}"));
            gids.push(Gid {
                index,
                address,
                is_roce_v2: kind.is_some_and(|kind| kind.ends_with("v2")),
            });
        }
    }
    Ok(gids)
}

fn pkeys(system: &System, directory: &str) -> Evidence<Vec<(u16, u16)>> {
    let mut pkeys = Vec::new();
    for index in system.numbered(&format!("{directory}/pkeys"))? {
        let key = system.hexadecimal(&format!("{directory}/pkeys/{index}"));
        if let Ok(key) = key
            && key & 0x7fff != 0
        {
            pkeys.push((index, key as u16));
        }
    }
    Ok(pkeys)
}

/// The bytes that have left and reached a port.
pub fn counters(system: &System, port: &Port) -> Option<[u64; 2]> {
    let [sent, received] = match &port.interface {
        // A software device counts what it loops back, so its interface is asked.
        Some(interface) if port.is_software => ["tx", "rx"].map(|way| {
            system.number(&format!(
                "/sys/class/net/{interface}/statistics/{way}_bytes"
            ))
        }),
        _ => ["xmit", "rcv"].map(|way| {
            let words = system.number(&format!("{}/counters/port_{way}_data", port.directory()));
            u64::checked_mul(words?, 4)
        }),
    };
    Some([sent?, received?])
}

/// Those of the table's counters that the port has.
pub fn error_counts(system: &System, port: &Port) -> ErrorCounts {
    let mut counts = ErrorCounts::new();
    for counter in &COUNTERS {
        let count = system.number(&format!("{}/{}", port.directory(), counter.file));
        counts.extend(count.map(|count| (counter, count)));
    }
    counts
}

/// The node of each of these ports' devices that ib_uverbs serves.
pub fn nodes(system: &System, ports: &[Port]) -> Evidence<BTreeMap<String, DeviceNode>> {
    let mut nodes = BTreeMap::new();
    if ports.is_empty() {
        return Ok(nodes);
    }
    for name in system.files.list(VERBS_DEVICES)? {
        if let Some(device) = system.text(&format!("{VERBS_DEVICES}/{name}/ibdev")) {
            let path = format!("/dev/infiniband/{name}");
            let mode = system.files.stat(&path).ok().flatten().map(|it| it.mode);
            nodes.entry(device).or_insert(DeviceNode { path, mode });
        }
    }
    Ok(nodes)
}
