//! A reader's directory, with the files that the manual's commands name.

use std::path::PathBuf;

use regex::regex;

use crate::support::gpu::KERNEL;
use crate::support::run::BINARY;
use crate::support::server::Server;
use crate::support::{Root, Run, repository};

/// What a reader would fill in. Other placeholders are the names of files.
const PLACEHOLDERS: [(&str, &str); 3] = [
    ("explain CHECK", "explain peermem.build"),
    ("--profile NAME", "--profile azure-nd-h100-v5"),
    ("/mnt/image", "image"),
];

pub struct Reader {
    /// It is also the running system.
    root: Root,
}

impl Reader {
    pub fn with_files() -> Self {
        let reader = Self { root: Root::gpu() };
        reader.root.write("/proc/sys/kernel/osrelease", KERNEL);
        let made = reader.offline(&repository().join("tests/manual/files.sh").to_string_lossy());
        assert_eq!(made.code, 0, "{}{}", made.stdout, made.stderr);
        reader
    }

    /// Runs a command, which must end in a verdict and must not miss any hardware.
    pub fn run(&self, command: &str) -> Result<(), String> {
        let mut command = command.to_owned();
        for (placeholder, value) in PLACEHOLDERS {
            command = command.replace(placeholder, value);
        }
        let run = if command.contains("$DISK_URL") {
            let server = Server::of(&self.directory().join("image.vhd"));
            Run::of(self.shell(&[], &command).env("DISK_URL", server.url()))
        } else {
            self.offline(&command)
        };
        if regex!(r"(?m)^(FAIL|UNKNOWN) (device|health|bandwidth)\.").is_match(&run.stdout) {
            return Err(format!("{command}\nsay on its line that it needs hardware"));
        }
        succeeded(&command, &run)
    }

    /// Has imgvet parse its part of a command, and the arguments that it would hand to `check`.
    pub fn parse(&self, command: &str) -> Result<(), String> {
        let Some(ours) = regex!(r"(?:^| )(imgvet [a-z].*)").captures(command) else {
            return Ok(());
        };
        let script = ours[1].replace(" -- ", " --help && imgvet check ") + " --help";
        succeeded(command, &self.offline(&script))
    }

    fn directory(&self) -> PathBuf {
        self.root.path().parent().unwrap().into()
    }

    fn offline(&self, script: &str) -> Run {
        Run::of(self.shell(&["--net"], script))
    }

    fn shell(&self, namespaces: &[&str], script: &str) -> duct::Expression {
        let script = format!("PATH=$PWD/bin:$PATH:/usr/sbin:/sbin; {script}");
        let arguments = [namespaces, &["bash", "-euo", "pipefail", "-c", &script]].concat();
        duct::cmd("unshare", arguments)
            .dir(self.directory())
            .stdin_null()
            .env("HOME", self.directory())
            .env("IMGVET", BINARY)
            .env("IMGVET_SYSTEM_ROOT", self.root.path())
            .env("GITHUB_STEP_SUMMARY", "summary.md")
            .env("no_proxy", "127.0.0.1")
            .env_remove("CARGO_TARGET_DIR")
    }
}

fn succeeded(command: &str, run: &Run) -> Result<(), String> {
    if run.code != 0 {
        return Err(format!("{command}\n{}{}", run.stdout, run.stderr));
    }
    Ok(())
}
