//! The settings with which NCCL would start on this machine, as far as they choose devices and paths.

use std::collections::BTreeMap;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use regex::regex;

use super::pci::{Place, parse_address};
use crate::base::Evidence;
use crate::base::text::decode;
use crate::policy::hardware::ServiceLevel;

const MAX_DEPTH: usize = 32;

#[derive(Debug)]
pub struct NcclSettings {
    pub topology: Option<TopologyFile>,
    /// `NCCL_IB_PKEY`
    pub pkey_index: Option<u16>,
    /// `NCCL_IB_TC`
    pub traffic_class: Option<u8>,
    /// `NCCL_IB_SL`
    pub service_level: Option<ServiceLevel>,
}

/// Says where the devices really are, on a virtual machine that hides its PCI tree.
#[derive(Debug)]
pub struct TopologyFile {
    pub path: String,
    /// `None` if the file is named and is not there.
    pub places: Evidence<Option<Places>>,
}

/// By parsed PCI address.
pub type Places = BTreeMap<[u32; 4], Place>;

impl NcclSettings {
    /// Where the topology file puts a device.
    pub fn place(&self, address: &str) -> Option<&Place> {
        let places = self.topology.as_ref()?.places.as_ref().ok()?.as_ref()?;
        places.get(&parse_address(address)?)
    }
}

/// `<pci>` elements nest as the switches do, inside the `<cpu>` of their NUMA node.
pub fn parse_topology(xml: &str) -> Result<Places, String> {
    // Before an element, NCCL skips only spaces and line ends.
    if regex!(r"(^|>)\s*[\t\x{feff}]\s*<").is_match(xml) {
        return Err("NCCL stops at its tabs or its byte-order mark: \"XML Parse error\"".into());
    }
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut places = Places::new();
    let mut here = Place::default();
    loop {
        match reader.read_event().map_err(|error| error.to_string())? {
            Event::Start(element) if element.name().as_ref() == b"cpu" => {
                here.numa_node = attribute(&element, "numaid").parse().ok();
            }
            Event::Start(element) if element.name().as_ref() == b"pci" => {
                if here.bridges.len() == MAX_DEPTH {
                    return Err(format!("its switches nest more than {MAX_DEPTH} deep"));
                }
                let address = attribute(&element, "busid");
                places.extend(parse_address(&address).map(|parsed| (parsed, here.clone())));
                here.bridges.push(address);
            }
            Event::End(element) if element.name().as_ref() == b"pci" => _ = here.bridges.pop(),
            Event::End(element) if element.name().as_ref() == b"system" => return Ok(places),
            Event::Eof => return Err("it is cut short, or is not a <system> document".into()),
            _ => {}
        }
    }
}

/// Empty if it is absent. NCCL keeps 255 bytes of a value.
fn attribute(element: &BytesStart, name: &str) -> String {
    match element.try_get_attribute(name) {
        Ok(Some(found)) => decode(&found.value[..found.value.len().min(255)]).into(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_under_the_switches_and_the_cpu_that_enclose_it() {
        let xml = r#"<!-- two levels --><system version="1"><cpu numaid="1">
            <pci busid="ffff:ff:01.0"><pci busid="ffff:ff:02.0"><pci busid="000A:00:00.0"/></pci>
            <pci busid="0101:00:00.0"><nic><net name="mlx5_0"/></nic></pci></pci></cpu></system>"#;
        let places = parse_topology(xml).unwrap();
        let [gpu, nic] = [0xa, 0x101].map(|domain| &places[&[0, 0, 0, domain]]);
        assert_eq!(gpu.bridges, ["ffff:ff:01.0", "ffff:ff:02.0"]);
        assert_eq!((nic.bridges.len(), nic.numa_node), (1, Some(1)));
        for end in 0..xml.len() {
            assert!(parse_topology(&xml[..end]).is_err(), "{end}");
        }
        assert_eq!(parse_topology(&xml.replace('\n', "\r\n")).unwrap().len(), 4);
        for refused in [xml.replace("  ", "\t"), format!("\u{feff}{xml}")] {
            assert!(parse_topology(&refused).unwrap_err().contains("NCCL stops"));
        }
        let deep = parse_topology(&"<pci>".repeat(40));
        assert!(deep.unwrap_err().contains("32 deep"));
    }
}
