//! What the user holds an image to, whichever command checks it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Request, Subject};
use crate::base::text::shell_word;
use crate::policy::bom::Bom;
use crate::policy::profile::Profile;
use crate::report::{Capability, InputFile};

/// `--bom`, `--profile`, `--require` and `--container`
#[derive(Default)]
pub struct Terms {
    pub bom: Option<(Bom, InputFile)>,
    pub profile: Option<(Profile, InputFile)>,
    pub require: BTreeSet<Capability>,
    pub containers: Vec<PathBuf>,
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        self.bom.is_none()
            && self.profile.is_none()
            && self.require.is_empty()
            && self.containers.is_empty()
    }

    /// With no container.
    pub fn request(&self, subject: Subject) -> Request {
        let mut request = Request::new(subject);
        let (bom, bom_file) = self.bom.clone().unzip();
        let (profile, profile_file) = self.profile.clone().unzip();
        request.policy.bom = bom.unwrap_or_default();
        request.policy.profile = profile.unwrap_or_default();
        request.policy.require = self.require.clone();
        request.run.bom = bom_file;
        request.run.profile = profile_file;
        request
    }

    /// With the containers, and with the image's own BOM if none is given. No path is the running
    /// system.
    pub fn for_image(&self, path: Option<PathBuf>, partition: Option<String>) -> Request {
        Request {
            containers: self.containers.clone(),
            use_own_bom: self.bom.is_none(),
            ..self.request(Subject::Image { path, partition })
        }
    }

    /// `--profile`, for a command that a finding suggests.
    pub fn profile_flag(&self) -> String {
        let profile = self.profile.iter();
        profile
            .map(|(_, file)| format!(" --profile {}", shell_word(&file.path)))
            .collect()
    }
}
