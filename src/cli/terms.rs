//! The flags that say what an image is held to, in `check` and `compare`.

use std::path::PathBuf;

use crate::engine::Terms;
use crate::policy::load;
use crate::report::Capability;

#[derive(clap::Args)]
pub struct TermFlags {
    /// The bill of materials: what the image should hold; `imgvet capture` writes one [default:
    /// AgentBaker's inside the image, if there is one]
    #[arg(long, value_name = "FILE")]
    bom: Option<PathBuf>,
    /// What the machine must have and deliver; `imgvet profiles` lists the built-in ones
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// A workload's container to judge on that host: an OCI layout or archive, a `docker save`
    /// archive, a SquashFS file, a root directory or docker://REFERENCE; may be repeated
    #[arg(long, value_name = "IMAGE")]
    container: Vec<PathBuf>,
    /// Capabilities that must work, besides those of the BOM and the profile
    #[arg(
        long,
        value_name = "CAPABILITY",
        value_delimiter = ',',
        ignore_case = true
    )]
    require: Vec<Capability>,
}

impl TermFlags {
    pub fn load(self) -> miette::Result<Terms> {
        Ok(Terms {
            profile: self.profile.as_deref().map(load::profile).transpose()?,
            bom: self.bom.as_deref().map(load::bom).transpose()?,
            require: self.require.into_iter().collect(),
            containers: self.container,
        })
    }
}
