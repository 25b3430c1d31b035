//! Why modprobe would fail to load a module, as a finding.

use super::peermem::api_exporter;
use super::scope::Scope;
use crate::base::Evidence;
use crate::base::text::{count, list};
use crate::report::{CheckId, Finding};
use crate::topics::drivers::facts::link::LinkError;
use crate::topics::drivers::facts::module::{Module, name_of_file};
use crate::topics::drivers::facts::tree::Lookup;
use crate::topics::drivers::facts::{NVIDIA, PEERMEM, is_nvidia_module};

/// What `modprobe NAME` would do.
pub enum Load<'a> {
    Inserts(&'a Module),
    Builtin,
    Fails(Box<Finding>),
}

impl<'a> Scope<'a> {
    pub fn load(&self, name: &str) -> Evidence<Load<'a>> {
        let found = self.find(name)?;
        if let Some(error) = self.lookup_error(name, found) {
            return Ok(Load::Fails(
                error.follows(CheckId::ModulesAvailable, name).into(),
            ));
        }
        let Some(module) = found.module() else {
            return Ok(Load::Builtin);
        };
        Ok(match self.link_error(module)? {
            Some(error) => Load::Fails(error.follows(CheckId::ModulesLink, name).into()),
            None => Load::Inserts(module),
        })
    }

    /// A failure if a module is missing or blocked, so that it is never even linked.
    pub fn lookup_error(&self, name: &str, found: Lookup) -> Option<Finding> {
        let finding = match found {
            Lookup::Module(_) | Lookup::Builtin => {
                let argument = self.argument_listing("module_blacklist", name)?;
                let message =
                    format!("{argument} makes the kernel refuse it: 'Operation not permitted'");
                Finding::fail(name, message)
                    .fix("remove that argument, and regenerate the bootloader's configuration")
            }
            Lookup::Absent if is_nvidia_module(name) => not_found(name)
                .evidence(&self.tree.directory)
                .follows(CheckId::GpuDriver, NVIDIA),
            Lookup::Absent => not_found(name).evidence(&self.tree.directory),
            Lookup::Disabled(rule) => {
                let message = format!("a modprobe rule keeps {name} from loading");
                let finding = Finding::fail(name, message)
                    .found(&rule.rest)
                    .evidence(&rule.place)
                    .fix("remove that rule, and rebuild the initramfs");
                return Some(follows_dkms(finding, name));
            }
            Lookup::Gone(path) => {
                Finding::fail(name, format!("the index names {path}, which is gone"))
                    .evidence(self.tree.absolute(path))
                    .fix(self.depmod_command())
            }
        };
        Some(follows_dkms(finding, name).follows(CheckId::ModulesIndex, &self.tree.release))
    }

    /// A failure if the kernel would refuse a module or one that it needs.
    pub fn link_error(&self, module: &'a Module) -> Evidence<Option<Finding>> {
        for path in self.tree.needs(module).iter().rev() {
            if let Some(mut error) = self.dependency_error(path)? {
                let name = module.name();
                let needed = error.subject;
                let why = error.message;
                error.message = format!("{name} needs {needed}, which will not load: {why}");
                error.subject = name;
                return Ok(Some(error.follows(CheckId::ModulesLink, needed)));
            }
        }
        self.own_link_error(module)
    }

    /// A failure, with the dependency's name as its subject, if that would not load.
    fn dependency_error(&self, path: &str) -> Evidence<Option<Finding>> {
        let file = name_of_file(path).unwrap_or_default();
        let plan = self.modprobe.plan_dependency(&file);
        let is_inserted = plan.opaque || plan.files().any(|inserted| inserted == file);
        let found = match (plan.rule, self.tree.file(path)?) {
            (Some(rule), _) if !is_inserted => Lookup::Disabled(rule),
            (_, Some(module)) => Lookup::Module(module),
            (_, None) => Lookup::Gone(path),
        };
        let name = found.module().map_or(file, Module::name);
        match (self.lookup_error(&name, found), found.module()) {
            (Some(error), _) => Ok(Some(error.follows(CheckId::ModulesAvailable, name))),
            (None, Some(module)) => self.own_link_error(module),
            (None, None) => Ok(None),
        }
    }

    fn own_link_error(&self, module: &'a Module) -> Evidence<Option<Finding>> {
        let linked = self.linker.link(module)?;
        let Some(error) = linked.error() else {
            return Ok(None);
        };
        let name = module.name();
        let mut finding = follows_dkms(self.explain(module, error), &name);
        let strerror = error.strerror();
        finding.message += &format!("; modprobe would say: could not insert '{name}': {strerror}");
        if finding.fix.is_none() {
            finding.fix = Some(self.link_fix(module)?);
        }
        if !is_nvidia_module(&name) {
            finding = finding.follows(CheckId::RdmaStack, "kernel");
        }
        Ok(Some(finding))
    }

    fn link_fix(&self, module: &Module) -> Evidence<String> {
        let name = module.name();
        if self.is_displaced(module) {
            return Ok(format!(
                "the kernel's {name} cannot work under OFED: use the kernel's own RDMA stack, or \
                 OFED's build of {name} if it has one"
            ));
        }
        if name == PEERMEM && api_exporter(self)?.is_none() {
            return Ok(self.after_ofed_headers(
                "stop loading nvidia-peermem and use dma-buf, or install OFED and build the driver \
                 again",
            ));
        }
        Ok(self.rebuild(module))
    }

    fn explain(&self, module: &Module, error: LinkError) -> Finding {
        match error {
            LinkError::Arch(kernel) => refused(module, format!("it is for {}", module.arch))
                .expected(kernel)
                .found(module.arch),
            LinkError::Vermagic(kernel) => refused(module, "it was built for another kernel")
                .expected(kernel)
                .found(module.value("vermagic").unwrap_or("no vermagic").trim()),
            LinkError::GplOnly(symbol) => {
                let why = format!("{symbol} is only for modules under the GPL");
                refused(module, why)
                    .fix("use a driver release that supports this kernel, or its open modules")
            }
            LinkError::Unversioned(import) => {
                let why = format!(
                    "it has no version record for {} from {}, which Debian's kernels demand",
                    import.symbol,
                    import.exporter_name()
                );
                refused(module, why).evidence_from(import.exporter.map(|exporter| &exporter.path))
            }
            LinkError::Crc(first, others) => {
                let name = module.name();
                let owner = first.import.exporter_name();
                let symbol = first.import.symbol;
                let mut why =
                    format!("{name} disagrees with {owner} about the version of symbol {symbol}");
                if others > 0 {
                    why += &format!(" and {}", count(others, "other"));
                }
                let exporter = first.import.exporter.map(|exporter| &exporter.path);
                let table = self.tree.known_symbols().map(|table| &table.path);
                refused(module, why)
                    .expected(format!("{:#010x}, as {owner} exports it", first.exported))
                    .found(format!("{:#010x} in {name}", first.wanted))
                    .evidence_from(exporter.or(table))
            }
            LinkError::Unresolved(symbols) => self
                .explain_unresolved(module, symbols)
                .follows(CheckId::ModulesIndex, &self.tree.release),
        }
    }

    fn explain_unresolved(&self, module: &Module, symbols: &[&str]) -> Finding {
        let names = list(symbols);
        for other in self.tree.indexed_modules() {
            if symbols.iter().any(|it| other.exports.contains_key(*it)) {
                let exporter = other.name();
                let why = format!("the index does not load {exporter} first, for {names}");
                let fix = self.depmod_command();
                return refused(module, why).evidence(&other.path).fix(fix);
            }
        }
        let depends = module.value("depends").filter(|names| !names.is_empty());
        let expected = format!("an export from {}", depends.unwrap_or("the kernel"));
        refused(module, format!("nothing exports {names}")).expected(expected)
    }
}

fn refused(module: &Module, why: impl std::fmt::Display) -> Finding {
    Finding::fail(module.name(), why).evidence(&module.path)
}

fn not_found(name: &str) -> Finding {
    let message = format!("there is no {name}: modprobe would say \"Module {name} not found\"");
    Finding::fail(name, message).fix(if name.contains(char::is_uppercase) {
        "check the name's letter case, which modprobe heeds: nearly all are in lower case"
    } else if is_nvidia_module(name) {
        "install the NVIDIA driver for this kernel"
    } else {
        "install the package with this kernel's drivers, on Ubuntu often linux-modules-extra"
    })
}

/// A module may be missing or old because DKMS did not build or install it.
fn follows_dkms(finding: Finding, module: &str) -> Finding {
    let is_nvidia = is_nvidia_module(module);
    let package = if is_nvidia { "nvidia*" } else { "mlnx*" };
    finding
        .follows(CheckId::DkmsBuild, package)
        .follows(CheckId::DkmsInstall, package)
        .follows(CheckId::DkmsArchive, package)
}
