//! What asks for a module by name at boot.

use itertools::{Itertools, chain};

use crate::base::text::file_name;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::{Texts, everywhere, lines};
use crate::topics::drivers::facts::modprobe::Call;
use crate::topics::drivers::facts::module::{canonical, name_of_file};
use crate::topics::drivers::facts::{NVIDIA, UVM};
use crate::topics::startup::facts::boot::{Autoload, Loader};
use crate::topics::startup::facts::starts::{Cause, Command, Starts};
use crate::topics::startup::facts::units::Service;

const MAX_LOADS: usize = 10_000;

/// Those that lists name, and then those that commands load.
pub fn read(image: &Image, starts: &Starts) -> Evidence<Vec<Autoload>> {
    let texts = Texts::new(image);
    let mut lists = Vec::new();
    let service = starts.units.get(Service::SystemdModulesLoad.name());
    if service.is_none_or(|unit| !unit.masked) {
        lists = texts.drop_ins(&everywhere("modules-load.d"), ".conf")?;
        if image.exists("/etc/debian_version")?
            && let Some(text) = texts.read("/etc/modules")?
        {
            lists.push(("/etc/modules".into(), text));
        }
    }
    let rdma_lists = texts.drop_ins(&["/etc/rdma/modules".into()], ".conf")?;
    let loads = chain!(
        entries(&lists, Loader::ModulesLoad),
        entries(&rdma_lists, Loader::RdmaCore),
        starts.commands.iter().flat_map(loaded_by),
    );
    let loads = loads.take(MAX_LOADS + 1).collect_vec();
    if loads.len() > MAX_LOADS {
        let cause = format!("the boot asks for more than {MAX_LOADS} modules");
        return Err(Unreadable::new("/etc/modules-load.d", cause));
    }
    Ok(loads)
}

/// systemd takes the whole line for the name, so one with options or a comment after it loads
/// nothing.
fn entries(lists: &[(String, String)], loader: Loader) -> impl Iterator<Item = Autoload> {
    let lines = lists.iter().flat_map(|(path, text)| lines(path, text));
    lines.map(move |(line, place)| Autoload {
        module: canonical(line),
        cause: Cause::at(&place),
        loader,
        heeds_blacklist: true,
    })
}

fn loaded_by(command: &Command) -> impl Iterator<Item = Autoload> {
    let mut heeds_blacklist = false;
    let modules = match file_name(&command.program) {
        "modprobe" => {
            // A variable with no known value most often holds options.
            let known = command.arguments.iter().filter(|it| !it.starts_with('$'));
            let words = chain(["modprobe"], known.map(String::as_str)).collect_vec();
            let call = Call::parse(&words);
            heeds_blacklist = call.as_ref().is_some_and(|call| call.heeds_blacklist);
            call.map_or(Vec::new(), |call| call.modules)
        }
        "insmod" => Vec::from_iter(command.operands().next().and_then(name_of_file)),
        "nvidia-modprobe" if asks_for_uvm(command) => vec![UVM.into()],
        "nvidia-modprobe" => vec![NVIDIA.into()],
        _ => Vec::new(),
    };
    modules.into_iter().map(move |module| Autoload {
        module,
        cause: command.cause.clone(),
        loader: Loader::Command,
        heeds_blacklist,
    })
}

fn asks_for_uvm(command: &Command) -> bool {
    command.has_argument("-u") || command.has_argument("--unified-memory")
}
