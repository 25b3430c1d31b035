//! What a log shows of the GPU driver that it ran on.

use std::collections::BTreeSet;
use std::fmt;

use regex::regex;
use serde::{Deserialize, Serialize};

use crate::base::version::{major, natural};
use crate::topics::drivers::facts::cuda::RELEASES;

/// More than this in one log are noise.
const MAX_DRIVERS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LoggedDriver {
    /// As nvbandwidth and nvidia-smi print it.
    Version(String),
    /// NCCL prints only the CUDA version that the driver supports: 12080 for 12.8.
    Cuda(u32),
}

impl LoggedDriver {
    /// `None` if neither the driver's branch nor the log's is known.
    pub fn is(&self, driver: &str) -> Option<bool> {
        match self {
            Self::Version(version) => Some(natural(version, driver).is_eq()),
            Self::Cuda(logged) => {
                let (cuda, branch) = (cuda_release(*logged), major(driver)?);
                let row = RELEASES
                    .iter()
                    .find(|row| row.0 == cuda || row.1 == branch)?;
                Some(*row == (cuda.as_str(), branch))
            }
        }
    }
}

impl fmt::Display for LoggedDriver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Version(version) => write!(f, "driver {version}"),
            Self::Cuda(code) => write!(f, "a driver for CUDA {}", cuda_release(*code)),
        }
    }
}

fn cuda_release(code: u32) -> String {
    format!("{}.{}", code / 1000, code % 1000 / 10)
}

/// The nodes of one job may have several.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoggedDrivers(pub BTreeSet<LoggedDriver>);

impl LoggedDrivers {
    /// Takes text in lower case.
    pub fn read(&mut self, lower: &str) {
        if !lower.contains("driver") || self.0.len() >= MAX_DRIVERS {
            return;
        }
        if let Some(found) = regex!(r#"cuda ?driver ?version[": ]+([0-9]{5})"#).captures(lower) {
            self.0.extend(found[1].parse().map(LoggedDriver::Cuda));
        }
        let version = regex!(r#"driver version[": ]+([3-9][0-9]{2}(?:\.[0-9]{2,3}){1,2})"#);
        if let Some(found) = version.captures(lower) {
            self.0.insert(LoggedDriver::Version(found[1].into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::LoggedDriver::Cuda;

    #[test]
    fn one_known_side_is_enough_to_tell_two_drivers_apart() {
        assert_eq!(Cuda(13000).is("580.105.08"), Some(true));
        assert_eq!(Cuda(13030).is("610.43.02"), Some(true));
        assert_eq!(Cuda(12080).is("580.105.08"), Some(false));
        assert_eq!(Cuda(19000).is("580.105.08"), Some(false));
        assert_eq!(Cuda(13000).is("990.10"), Some(false));
        assert_eq!(Cuda(19000).is("990.10"), None);
    }
}
