//! The container runtime's chain, and containerd's configuration against real containerd.

use serde_json::json;

use crate::support::gpu::{DRIVER, libraries};
use crate::support::{Root, Run};

const CONFIG: &str = "/etc/containerd/config.toml";
const DROP_IN: &str = "/etc/containerd/conf.d/nvidia.toml";
const DAEMON_JSON: &str = "/etc/docker/daemon.json";
const TOOLKIT: &str = "/etc/nvidia-container-runtime/config.toml";
const IMPORTS: &str = "imports = [\"/etc/containerd/conf.d/*.toml\"]\n";
const V2: &str = "io.containerd.grpc.v1.cri";
const V3: &str = "io.containerd.cri.v1.runtime";
const NO_GPU: &[&str] = &["fail runtime.gpu containerd"];
const REFUSED: &[&str] = &["fail runtime.config containerd"];

impl Root {
    pub fn add_toolkit(&self) -> &Self {
        for program in [
            "ctk",
            "container-runtime",
            "container-runtime-hook",
            "container-cli",
        ] {
            self.program(&format!("/usr/bin/nvidia-{program}"));
        }
        self.package("nvidia-container-toolkit", "1.18.0-1")
            .package("libnvidia-container1", "1.18.0-1")
            .program("/usr/bin/runc")
    }

    pub fn add_containerd(&self, version: &str) -> &Self {
        self.program("/usr/bin/containerd")
            .package("containerd", version)
    }
}

/// A plugin's section whose default runtime is NVIDIA's.
pub fn nvidia(plugin: &str) -> String {
    format!(
        "[plugins.{plugin:?}.containerd]\ndefault_runtime_name = \"nvidia\"\n\
         [plugins.{plugin:?}.containerd.runtimes.nvidia]\nruntime_type = \"io.containerd.runc.v2\"\n\
         [plugins.{plugin:?}.containerd.runtimes.nvidia.options]\n\
         BinaryName = \"/usr/bin/nvidia-container-runtime\"\n"
    )
}

fn requiring(root: &Root, runtime: &str) -> Run {
    root.check_bom(json!({"containers": {"runtime": runtime}}))
}

fn node(containerd: &str) -> Root {
    let root = Root::gpu();
    root.add_toolkit().add_containerd(containerd);
    root
}

#[test]
fn the_toolkit_alone_gives_containerd_no_gpu() {
    let root = node("1.7.27");
    root.check(&[]).has_only(&["warn runtime.gpu containerd"]);
    requiring(&root, "containerd")
        .has_only(NO_GPU)
        .says("CDI is off");
    root.write(CONFIG, "disabled_plugins = [\"cri\"]")
        .check(&[])
        .has_only(&[]);
    requiring(&root, "containerd")
        .has_only(NO_GPU)
        .says("CRI plugin is disabled");
    root.write(CONFIG, format!("version = 2\n{}", nvidia(V2)));
    requiring(&root, "containerd").has_only(&[]);
    requiring(
        root.remove("/usr/bin/nvidia-container-runtime"),
        "containerd",
    )
    .has_only(&["fail runtime.programs containerd"]);
    requiring(&Root::gpu(), "containerd")
        .has_only(REFUSED)
        .says("not installed");
}

#[test]
fn each_release_of_containerd_loads_its_files_in_its_own_way() {
    let root = node("1");
    let other = format!("[plugins.{V2:?}]\nsandbox_image = \"a\"");
    for (release, main, drop_in, problems) in [
        (
            "1.7.27",
            format!("version = 3\n{}", nvidia(V3)),
            String::new(),
            REFUSED,
        ),
        (
            "1.7.27",
            format!("version = 2\n{IMPORTS}{}", nvidia(V2)),
            other.clone(),
            NO_GPU,
        ),
        (
            "2.1.4",
            format!("version = 2\n{IMPORTS}{}", nvidia(V2)),
            format!("version = 2\n{other}"),
            &[],
        ),
        (
            "2.1.4",
            format!("version = 3\n{}", nvidia(V2)),
            String::new(),
            NO_GPU,
        ),
        (
            "2.1.4",
            format!("version = 3\n{IMPORTS}"),
            format!("version = 3\n{}", nvidia(V3)),
            &[],
        ),
        (
            "2.1.4",
            "version = 3".into(),
            format!("version = 3\n{}", nvidia(V3)),
            NO_GPU,
        ),
        (
            "2.3.0",
            format!("version = 2\n{IMPORTS}"),
            format!("version = 3\n{}", nvidia(V3)),
            REFUSED,
        ),
        (
            "2.3.0",
            format!("version = 4\n{IMPORTS}"),
            format!("version = 2\n{}", nvidia(V2)),
            &[],
        ),
    ] {
        root.add_containerd(release)
            .write(CONFIG, &main)
            .write(DROP_IN, drop_in);
        assert_eq!(
            requiring(&root, "containerd").problems(),
            problems,
            "{release} {main}"
        );
    }
}

/// `refused`, or whether NVIDIA's runtime is among those that real containerd has.
fn by_containerd(root: &Root) -> &'static str {
    let dump = duct::cmd!("containerd", "--config", root.at(CONFIG), "config", "dump");
    match dump.stderr_null().read() {
        Ok(text) if text.contains("/usr/bin/nvidia-container-runtime") => "nvidia",
        Ok(_) => "no nvidia",
        Err(_) => "refused",
    }
}

#[test]
fn real_containerd_agrees_on_good_and_broken_files() {
    let version = duct::cmd!("containerd", "--version").read().unwrap();
    let root = node(version.split(' ').nth(2).unwrap().trim_start_matches('v'));
    // A relative import is the same file inside the root and outside it.
    let importing = "version = 2\nimports = [\"conf.d/nvidia.toml\"]\n";
    let (good, other) = (
        nvidia(V2),
        format!("[plugins.{V2:?}]\nsandbox_image = \"a\"\n"),
    );
    let default = duct::cmd!("containerd", "config", "default")
        .read()
        .unwrap();
    let mut answers = std::collections::BTreeSet::new();
    for (main, drop_in) in [
        (default.as_str(), ""),
        (
            &default.replace(
                "BinaryName = \"\"",
                "BinaryName = \"/usr/bin/nvidia-container-runtime\"",
            ),
            "",
        ),
        ("", ""),
        (&format!("version = 2\n{good}"), ""),
        (&format!("\u{feff}VERSION = 2\r\n{good}"), ""),
        (&format!("Version = 2\n{good}"), ""),
        (&nvidia("cri").replace("plugins", "PLUGINS"), ""),
        (&nvidia("cri").replace("plugins", "Plugins"), ""),
        (&good, ""),
        (&nvidia("cri"), ""),
        (&format!("version = 2\n{}", nvidia("cri")), ""),
        (&format!("version = 2\n{}", nvidia(V3)), ""),
        (&format!("version = 3\n{}", nvidia(V3)), ""),
        (&format!("version = \"2\"\n{good}"), ""),
        (&format!("version = 2\n{good}{good}"), ""),
        (&format!("version = 2\n{good}[plugins"), ""),
        (&format!("version = 2\nunknown = 1\n{good}"), ""),
        (
            &format!("version = 2\ndisabled_plugins = [\"cri\"]\n{good}"),
            "",
        ),
        (
            &format!("version = 2\n[plugins.{V2:?}]\nenable_cdi = false\ncontainerd = 1"),
            "",
        ),
        ("version = 2\nimports = [\"absent.toml\"]", ""),
        (
            &format!("version = 2\nimports = [\"config.toml\", \"/absent/*.toml\"]\n{good}"),
            "",
        ),
        (importing, &good),
        (importing, "a = "),
        (&format!("{importing}{good}"), &other),
        (&format!("{importing}{good}"), "[metrics]\naddress = \"\""),
        (
            &format!("{importing}{other}"),
            &format!("version = 2\n{good}"),
        ),
        (
            "imports = [\"conf.d/nvidia.toml\"]",
            &format!("version = 2\n{good}"),
        ),
    ] {
        root.write(CONFIG, main).write(DROP_IN, drop_in);
        let run = root.check(&["--only", "runtime.*"]);
        let ours = match run.status("runtime.config", "containerd") {
            "pass" if run.status("runtime.gpu", "containerd") == "pass" => "nvidia",
            "pass" => "no nvidia",
            _ => "refused",
        };
        assert_eq!(ours, by_containerd(&root), "{main}\n---\n{drop_in}");
        answers.insert(ours);
    }
    assert_eq!(answers.len(), 3);
}

#[test]
fn the_unit_may_name_another_file_or_be_masked() {
    let root = node("1.7.27");
    let lines = "LimitMEMLOCK=infinity\nExecStart=/usr/bin/containerd --config=/opt/c.toml";
    requiring(root.service("containerd", lines, true), "containerd")
        .has_only(REFUSED)
        .says("does not exist");
    root.write("/opt/c.toml", format!("version = 2\n{}", nvidia(V2)));
    requiring(&root, "containerd").has_only(&[]);
    requiring(
        root.edit("/opt/c.toml", "name = \"nvidia\"", "name = \"gpu\""),
        "containerd",
    )
    .has_only(REFUSED)
    .says("is not defined");
    root.write(CONFIG, format!("version = 2\n{}", nvidia(V2)));
    requiring(
        root.link("/etc/systemd/system/containerd.service", "/dev/null"),
        "containerd",
    )
    .has_only(REFUSED)
    .says("masked");
}

#[test]
fn docker_gets_a_gpu_through_the_hook_or_its_runtime() {
    const REFUSED: &[&str] = &["fail runtime.config docker"];
    let root = Root::gpu();
    root.program("/usr/bin/dockerd").program("/usr/bin/runc");
    root.check(&[]).has_only(&[]);
    requiring(&root, "docker")
        .has_only(&["fail runtime.gpu docker"])
        .says("install nvidia-container-toolkit");
    requiring(root.add_toolkit(), "docker").has_only(&[]);
    for (config, problems) in [
        (r#"{"default-runtime": "nvidia"}"#, REFUSED),
        (r#"{"runtimes": {},}"#, REFUSED),
        (
            r#"{"runtimes": {"nvidia": {"path": "/opt/nvidia-container-runtime"}}}"#,
            &["fail runtime.programs docker"],
        ),
        (
            r#"{"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}"#,
            &[],
        ),
    ] {
        requiring(root.write(DAEMON_JSON, config), "docker").has_only(problems);
    }
}

fn docker_with(root: &Root, flags: &str, config: &str) -> Run {
    let lines = format!("LimitMEMLOCK=infinity\nExecStart=/usr/bin/dockerd {flags}");
    root.program("/usr/bin/dockerd")
        .service("docker", &lines, true)
        .write(DAEMON_JSON, config);
    let bom = root.document("bom.json", json!({"containers": {"runtime": "docker"}}));
    root.check(&["--only", "runtime.*", "--bom", &bom])
}

#[test]
fn docker_refuses_any_setting_but_runtimes_that_is_also_a_flag() {
    let root = Root::gpu();
    root.add_toolkit();
    docker_with(
        &root,
        "-H fd:// --add-runtime a=runc",
        r#"{"runtimes": {}}"#,
    )
    .has_only(&[]);
    for (flags, config) in [
        ("-H fd://", r#"{"hosts": []}"#),
        ("--default-runtime=runc", r#"{"default-runtime": "runc"}"#),
        ("--default-ulimit nofile=1:1", r#"{"default-ulimits": {}}"#),
    ] {
        docker_with(&root, flags, config)
            .has_only(&["fail runtime.config docker"])
            .says("both as a flag");
    }
}

#[test]
fn docker_has_cdi_by_its_release_its_file_and_its_flags() {
    const ON: &str = r#"{"features": {"cdi": true}}"#;
    let root = Root::gpu();
    root.program("/usr/bin/runc").write(
        "/etc/cdi/nvidia.yaml",
        "kind: nvidia.com/gpu\ndevices:\n- name: all\n",
    );
    for (version, flags, config, status) in [
        ("24.0.9", "", ON, "fail"),
        ("25.0.0", "", ON, "pass"),
        ("28.1.1", "", "{}", "fail"),
        ("28.1.1", "--feature cdi=true", "{}", "pass"),
        ("28.2.0", "", "{}", "pass"),
        ("28.2.0", "--feature=cdi=false", "{}", "fail"),
    ] {
        let run = docker_with(root.package("docker-ce", version), flags, config);
        assert_eq!(
            run.status("runtime.gpu", "docker"),
            status,
            "{version} {flags}"
        );
    }
}

#[test]
fn the_toolkits_parts_must_agree() {
    const PROGRAMS: &[&str] = &["fail runtime.toolkit programs"];
    let root = node("1.7.27");
    root.write(CONFIG, format!("version = 2\n{}", nvidia(V2)));
    for (config, problems) in [
        ("[nvidia-container-cli", PROGRAMS),
        (
            "[nvidia-container-cli]\npath = \"/opt/nvidia-container-cli\"",
            PROGRAMS,
        ),
        (
            "[nvidia-container-runtime]\nruntimes = [\"crun\"]",
            PROGRAMS,
        ),
        (
            "[nvidia-container-runtime]\nruntimes = [\"docker-runc\", \"runc\"]",
            &[],
        ),
    ] {
        requiring(root.write(TOOLKIT, config), "containerd").has_only(problems);
    }
    for (version, status) in [("1.17.8-1", "fail"), ("1.18.1-1", "warn")] {
        requiring(root.package("libnvidia-container1", version), "containerd")
            .has_only(&[&format!("{status} runtime.toolkit version")]);
    }
}

#[test]
fn a_toolkit_in_cdi_mode_needs_a_spec() {
    const MODE: &str = "[nvidia-container-runtime]\nmode = \"cdi\"\n";
    const AUTOMATIC: &str = "modes.cdi.default-kind = \"runtime.nvidia.com/gpu\"\n";
    const SPEC: &str = "/etc/cdi/nvidia.yaml";
    let root = node("1.7.27");
    root.write(CONFIG, format!("version = 2\n{}", nvidia(V2)));
    requiring(
        root.write(TOOLKIT, [MODE, AUTOMATIC].concat()),
        "containerd",
    )
    .has_only(&[]);
    requiring(root.write(TOOLKIT, MODE), "containerd")
        .has_only(NO_GPU)
        .says("unresolvable CDI devices");
    let spec = "kind: nvidia.com/gpu\ndevices: [{name: all}]\n\
                containerEdits: {mounts: [{hostPath: /usr/bin/nvidia-smi2}]}\n";
    requiring(root.write(SPEC, spec), "containerd")
        .has_only(&["fail runtime.cdi /etc/cdi/nvidia.yaml"]);
    requiring(root.program("/usr/bin/nvidia-smi2"), "containerd").has_only(&[]);

    let root = Root::gpu();
    root.add_toolkit().write(TOOLKIT, MODE);
    docker_with(&root, "", "{}").has_only(&["fail runtime.gpu docker"]);
}

#[test]
fn a_cdi_spec_must_be_for_the_installed_driver() {
    const SPEC: &str = "/etc/cdi/nvidia.yaml";
    const STALE: &[&str] = &["fail runtime.cdi /etc/cdi/nvidia.yaml"];
    let root = node("2.1.4");
    requiring(&root, "containerd")
        .has_only(NO_GPU)
        .says("no CDI spec");
    let spec = format!(
        "---\ncdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits:\n    \
         deviceNodes:\n    - path: /dev/nvidia0\ncontainerEdits:\n  hooks:\n  - hookName: createContainer\n    \
         path: /usr/bin/nvidia-ctk\n  mounts:\n  - hostPath: /run/nvidia-persistenced/socket\n  \
         - hostPath: {}/libcuda.so.{DRIVER}\n    containerPath: /usr/lib/libcuda.so\n",
        libraries()
    );
    requiring(root.write(SPEC, &spec), "containerd").has_only(&[]);
    for (from, to, cause) in [
        (
            "/usr/bin/nvidia-ctk",
            "/usr/bin/nvidia-cdi-hook",
            "no such file",
        ),
        ("devices:", "devices: [", "unresolvable"),
        (DRIVER, "570.86.15", "it is for driver 570.86.15"),
    ] {
        requiring(root.write(SPEC, spec.replace(from, to)), "containerd")
            .has_only(STALE)
            .says(cause);
    }
    root.check(&[])
        .has_only(&["warn runtime.cdi /etc/cdi/nvidia.yaml"]);
    root.service(
        "nvidia-cdi-refresh",
        "ExecStart=/usr/bin/nvidia-ctk cdi generate",
        true,
    );
    requiring(&root, "containerd").has_only(&[]);
    requiring(root.remove(SPEC), "containerd").has_only(&[]);
}
