//! Looks for the GPU and RDMA paths that a configuration names.

use crate::base::Evidence;
use crate::base::text::file_name;
use crate::image::Image;
use crate::image::conf::{Texts, expand, lines};
use crate::topics::drivers::facts::is_gpu_or_rdma_module;
use crate::topics::drivers::facts::modprobe::{Modprobe, Verb};
use crate::topics::settings::facts::environment::{Variable, in_effect};
use crate::topics::settings::facts::{Reference, is_stack_path};
use crate::topics::startup::facts::starts::Starts;
use crate::topics::startup::facts::units::{Setting, is_stack_unit};
use crate::topics::startup::read::{find_program, is_local_program, is_made_at_boot};

const NCCL_FILES: [&str; 5] = [
    "NCCL_TOPO_FILE",
    "NCCL_GRAPH_FILE",
    "NCCL_NET_PLUGIN",
    "NCCL_TUNER_PLUGIN",
    "NCCL_PROFILER_PLUGIN",
];
/// Where a container's runtime mounts the driver.
const MOUNTED_LIBRARIES: &str = "/usr/local/nvidia/";

pub struct Finder<'a> {
    pub image: &'a Image,
    /// `None` if what the boot starts is not known.
    pub starts: Option<&'a Starts>,
}

impl Finder<'_> {
    pub fn nccl_files(&self, variables: &[Variable]) -> Evidence<Vec<Reference>> {
        let named = NCCL_FILES
            .iter()
            .filter_map(|name| in_effect(variables, name));
        // A plugin may also be given by name. NCCL takes quotes for part of a path.
        let paths = named.filter(|it| it.name.ends_with("_FILE") || it.value.starts_with('/'));
        paths
            .filter(|it| !it.value.is_empty())
            .map(|it| self.file(&it.name, &it.value, &it.place))
            .collect()
    }

    pub fn unit_files(&self, starts: &Starts) -> Evidence<Vec<Reference>> {
        let mut references = Vec::new();
        for (name, unit) in &starts.units.known {
            if !starts.units.starts(name) || unit.unmet_condition.is_some() || unit.is_alias(name) {
                continue;
            }
            let owner = name.trim_end_matches(".service");
            for command in unit.commands().filter(|it| !it.may_fail()) {
                references.extend(self.command_files(owner, command)?);
            }
            for file in unit.all("Service", "EnvironmentFile") {
                if file.value.starts_with('/') && is_judged(owner, &file.value) {
                    references.push(self.file(owner, &file.value, &file.place)?);
                }
            }
        }
        Ok(references)
    }

    /// A command's program, and the script that it gives to a shell.
    fn command_files(&self, unit: &str, command: &Setting) -> Evidence<Vec<Reference>> {
        let words = command.command_line();
        let mut references = Vec::new();
        if let Some(program) = words.first()
            && is_judged(unit, program)
        {
            references.push(self.program(unit, program, &command.place)?);
        }
        if let [shell, script, ..] = &words[..]
            && matches!(file_name(shell), "sh" | "bash")
            && script.starts_with('/')
            && is_judged(unit, script)
        {
            references.push(self.file(unit, script, &command.place)?);
        }
        Ok(references)
    }

    pub fn install_programs(&self, modprobe: &Modprobe) -> Evidence<Vec<Reference>> {
        let mut references = Vec::new();
        for rule in &modprobe.rules {
            if rule.verb == Verb::Install && is_gpu_or_rdma_module(&rule.name) {
                for program in rule.programs() {
                    references.push(self.program(&rule.name, program, &rule.place)?);
                }
            }
        }
        Ok(references)
    }

    pub fn library_directories(&self) -> Evidence<Vec<Reference>> {
        let mut files = expand(self.image, "/etc/ld.so.conf")?;
        files.extend(expand(self.image, "/etc/ld.so.conf.d/*.conf")?);
        let texts = Texts::new(self.image);
        let mut references = Vec::new();
        for file in files {
            let text = texts.read(&file)?.unwrap_or_default();
            for (line, place) in lines(&file, &text) {
                let directory = line.split('#').next().unwrap_or_default().trim();
                if directory.starts_with('/')
                    && is_stack_path(directory)
                    && !directory.starts_with(MOUNTED_LIBRARIES)
                {
                    references.push(self.file(&file, directory, &place)?);
                }
            }
        }
        Ok(references)
    }

    fn file(&self, owner: &str, path: &str, place: &str) -> Evidence<Reference> {
        Ok(self.reference(owner, path, place, self.image.exists(path)?))
    }

    fn program(&self, owner: &str, program: &str, place: &str) -> Evidence<Reference> {
        let is_installed = find_program(self.image, program)?.is_some();
        Ok(self.reference(owner, program, place, is_installed))
    }

    fn reference(&self, owner: &str, path: &str, place: &str, is_in_image: bool) -> Reference {
        let maker = self.starts.and_then(|starts| starts.maker_of(path).ok()?);
        Reference {
            owner: owner.into(),
            path: path.into(),
            place: place.into(),
            is_there: is_in_image || is_made_at_boot(path) || maker.is_some(),
        }
    }
}

/// Whether it is the stack's own, and written out in full.
fn is_judged(unit: &str, path: &str) -> bool {
    // An image that is not for booting may have units and no systemd.
    if file_name(path).starts_with("systemd-") {
        return false;
    }
    (is_stack_path(path) || (is_stack_unit(unit) && is_local_program(path)))
        && !path.contains(['$', '%', '*'])
}
