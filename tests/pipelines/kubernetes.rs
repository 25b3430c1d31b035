//! `fleet --kubernetes` on a real cluster. Its nodes' root is this machine's.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::cluster::{Cluster, simulated};
use crate::support::{Run, imgvet};

/// Passes wherever dpkg is installed.
const QUICK: &str = "-- --stage image --only 'packages.*' --bom <(echo '{\"schema\": 1, \"packages\": {\"dpkg\": \"*\"}}')";
const NODE_1: &str = "--selector kubernetes.io/hostname=node-1";
const A_POD_RUNS: &str = "kubectl get pods | grep -q Running";

#[track_caller]
fn is_unknown(run: &Run, subject: &str, cause: &str) {
    assert_eq!(run.code, 3, "{}{}", run.stdout, run.stderr);
    let finding = run.finding("fleet.pod", subject);
    assert_eq!(finding["status"], "unknown");
    assert!(
        finding["message"].as_str().unwrap().contains(cause),
        "{finding:#}"
    );
}

/// Loads an image like the released one, whose variables lead imgvet to a stand-in NIC in `lab`.
fn load_image(cluster: &Cluster, name: &str, words: &str) -> tempfile::TempDir {
    let lab = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::set_permissions(&lab, std::fs::Permissions::from_mode(0o755)).unwrap();
    let path = lab.path().display();
    let variables = [
        "PATH=/usr/bin:/bin".into(),
        format!("IMGVET_SYSTEM_ROOT={path}/system"),
        format!("LD_LIBRARY_PATH={path}/verbs"),
        format!("STANDIN={words}"),
    ];
    let config = json!({ "Env": variables });
    cluster.must(&format!(
        r#"$repo/tests/live/standin/build {path} && $repo/tests/live/standin/one-nic {path}/system
        chmod -R a+rX {path} && ln -sf /dev/null {path}/system/dev/infiniband/uverbs0
        source $repo/scripts/lib/oci.sh
        add_busybox /bin/busybox root && install -D $imgvet root/usr/bin/imgvet
        oci_archive image.tar {name} '{config}' "$(dpkg --print-architecture)=root"
        for socket in $IMGVET_CLUSTER/*/containerd.sock; do
            ctr -a $socket -n k8s.io images import --no-unpack image.tar
        done"#
    ));
    lab
}

#[test]
fn a_list_without_end_is_refused_under_a_cap_on_memory() {
    let root = crate::support::Root::debian();
    let items = r#"echo '{"items": ['; yes '{},' | head -n 5000000"#;
    for (script, cause) in [
        (items, "more than 200000 items"),
        ("cat /dev/zero", "512 MiB"),
    ] {
        root.script("/bin/kubectl", script);
        let path = format!("{}:/usr/bin:/bin", root.at("/bin").display());
        let binary = crate::support::run::BINARY;
        let command = duct::cmd!(
            "prlimit",
            "--data=400000000",
            binary,
            "fleet",
            "--kubernetes",
            "--dry-run",
            root.path()
        );
        Run::of(command.env("PATH", path)).is_error(cause);
    }
}

#[test]
fn mistakes_are_refused_before_kubectl_is_run() {
    for (arguments, cause) in [
        ("a b", "one directory"),
        ("a -- --prfile x", "--prfile"),
        ("a -- disk.vhd", "no target"),
        ("a -- --listen 192.0.2.1", "--listen cannot be passed on"),
        ("a -- --profile azure-nd-h100", "no profile"),
        ("a -- --bom /dev/null", "/dev/null"),
        ("a -- --only nothing", "matches no check"),
        ("a --parallel 0", "--parallel"),
        ("a --dry-run", "cannot run kubectl"),
    ] {
        let words = ["fleet", "--kubernetes"]
            .into_iter()
            .chain(arguments.split(' '));
        let command = duct::cmd(crate::support::run::BINARY, words).env("PATH", "/nonexistent");
        Run::of(command).is_error(cause);
    }
    imgvet(["fleet", "a", "--selector", "b"]).is_error("--kubernetes");
}

#[test]
#[ignore = "needs a cluster"]
fn one_command_judges_both_nodes_own_roots_under_the_shipped_rbac() {
    let cluster = Cluster::take();
    cluster.must(
        r#"kubectl apply -f $repo/docs/examples/kubernetes-rbac.yaml
        kubectl taint node node-1 nvidia.com/gpu=present:NoSchedule sku=gpu:NoSchedule
        sed "s/token: \".*\"/token: $(kubectl -n imgvet create token launcher)/" $KUBECONFIG >limited
        echo '{"schema": 1}' >base.json && echo '{"schema": 1, "extends": "base.json"}' >profile.json"#,
    );
    cluster.wait_until("kubectl -n imgvet get serviceaccount default");
    let limited = "KUBECONFIG=limited $imgvet fleet --kubernetes --format json reports";
    let run = Run::of(cluster.shell(&format!(
        "{limited} --namespace imgvet {QUICK} --profile profile.json"
    )));
    assert_eq!(run.code, 0, "{}{}", run.stdout, run.stderr);
    assert_eq!(run.report["groups"][0]["nodes"], "node-[1-2]");
    assert_eq!(cluster.leftovers(), "");
    let dpkg = cluster.must("dpkg-query -W -f '${Version}' dpkg");
    for node in ["node-1", "node-2"] {
        let report = cluster.report(node);
        assert_eq!(report["run"]["kubernetes"]["node"], node);
        assert_eq!(report["inventory"]["packages"]["dpkg"], dpkg);
    }

    let absent = QUICK
        .replace("dpkg", "no-such-package")
        .replace("--stage image", "");
    let run = Run::of(cluster.shell(&format!("{limited} --namespace imgvet {absent}")));
    assert_eq!(run.code, 1, "{}{}", run.stdout, run.stderr);
    assert_eq!(run.report["cordon"], json!(["node-1", "node-2"]));
    let saved = Run::of(cluster.shell("$imgvet fleet reports"));
    assert!(saved.stdout.contains("kubectl cordon node-1 node-2"));

    let elsewhere = Run::of(cluster.shell(&format!("{limited} {QUICK}")));
    is_unknown(&elsewhere, "refused on node-[1-2]", "forbidden");
}

#[test]
#[ignore = "needs a cluster"]
fn two_nodes_prove_the_secret_and_measure_between_them() {
    let cluster = Cluster::take();
    let _lab = load_image(&cluster, "localhost/imgvet:wire", "wire");
    let run = cluster.fleet("--image localhost/imgvet:wire -- --stage bandwidth");
    for (node, peer) in [("node-1", "node-2"), ("node-2", "node-1")] {
        let report = cluster.report(node);
        assert_eq!(report["verdict"], "pass", "{report:#}{}", run.stderr);
        assert_eq!(report["run"]["kubernetes"]["peers"], json!([peer]));
        let mut figures = report["measurements"].as_array().unwrap().iter();
        let across = figures.find(|it| it["method"]["topology"] == "two-host");
        assert_eq!(across.unwrap()["verified"], true);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_busy_node_is_not_measured_unless_the_user_says_so() {
    let cluster = Cluster::take();
    cluster.must(r#"kubectl patch node node-1 --subresource status -p '{"status": {"capacity": {"example.com/gpu": "1"}}}'"#);
    cluster.wait_until("kubectl get node node-1 -o jsonpath='{.status.allocatable}' | grep -q gpu");
    cluster.create(vec![json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trainer"},
        "spec": {"nodeName": "node-1", "containers": [{
            "name": "a", "image": "busybox", "imagePullPolicy": "Never",
            "resources": {"limits": {"example.com/gpu": "1"}},
        }]},
    })]);
    let only = "-- --only 'packages.*,bandwidth.*'";
    let run = cluster.fleet(&format!("{NODE_1} {only}"));
    assert_eq!(run.status("fleet.pod", "busy on node-1"), "warn");
    run.says("bandwidth stage was left out: the Pod default/trainer");
    let run = cluster.fleet(&format!("{NODE_1} -- --stage bandwidth"));
    is_unknown(&run, "busy on node-1", "default/trainer");
    let run = cluster.fleet(&format!("{NODE_1} --measure-busy {only}"));
    assert_eq!(run.status("fleet.pod", "no-peer on node-1"), "warn");
}

#[test]
#[ignore = "needs a cluster"]
fn each_node_whose_pod_never_runs_is_named_with_its_cause() {
    let cluster = Cluster::take();
    let [silent, mut down, mut full, mut other] =
        ["silent", "down", "full", "other"].map(|it| simulated(it, "a"));
    down["status"]["conditions"][0] =
        json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"});
    full["status"]["capacity"]["pods"] = json!("0");
    other["status"]["nodeInfo"]["operatingSystem"] = json!("windows");
    cluster.create(vec![silent, down, full, other]);
    cluster.must("kubectl cordon node-2");
    // The cluster's own loopback, where nothing listens.
    let run = cluster.fleet("--image 127.0.0.1:1/imgvet --start-timeout 20s");
    is_unknown(&run, "image-pull on node-1", "127.0.0.1:1/imgvet");
    is_unknown(&run, "unschedulable on full,node-2", "Too many pods");
    is_unknown(&run, "not-ready on down", "NodeStatusUnknown");
    is_unknown(&run, "timed-out on silent", "did not start within 20s");
    is_unknown(&run, "platform on other", "windows");
    assert_eq!(run.report["groups"], json!([]));

    cluster.must("kubectl create namespace guarded && kubectl label namespace guarded pod-security.kubernetes.io/enforce=baseline");
    cluster.wait_until("kubectl -n guarded get serviceaccount default");
    let run = cluster.fleet(&format!("{NODE_1} --namespace guarded"));
    is_unknown(&run, "refused on node-1", "violates PodSecurity");
    cluster
        .fleet("--selector pool=none")
        .is_error("no node has the labels pool=none");
}

#[test]
#[ignore = "needs a cluster"]
fn a_check_that_is_evicted_or_hangs_is_no_pass() {
    let cluster = Cluster::take();
    let _lab = load_image(&cluster, "localhost/imgvet:hang", "hang-open");
    let hang = format!("{NODE_1} --image localhost/imgvet:hang");
    let check = "-- --stage bandwidth --timeout 10m";
    let run = cluster.fleet(&format!("{hang} --deadline 10s {check}"));
    is_unknown(&run, "timed-out on node-1", "no report within 10s");

    let run = std::thread::scope(|scope| {
        let launcher = cluster.launcher(&format!("{hang} {check}"));
        let run = scope.spawn(|| Run::of(launcher));
        cluster.wait_until(A_POD_RUNS);
        cluster.must("sleep 5; kubectl drain node-1 --delete-emptydir-data");
        run.join().unwrap()
    });
    is_unknown(&run, "evicted on node-1", "vict");
}

#[test]
#[ignore = "needs a cluster"]
fn a_signal_removes_the_jobs_and_those_of_a_killed_run_expire() {
    let cluster = Cluster::take();
    cluster.create(vec![simulated("silent", "a")]);
    for (signal, timeout) in [("TERM", "5m"), ("KILL", "20s")] {
        let arguments = format!("--selector simulated --start-timeout {timeout} --deadline 1s");
        let launcher = cluster
            .launcher(&arguments)
            .stdout_null()
            .unchecked()
            .start()
            .unwrap();
        cluster.wait_until("kubectl get pods | grep -q imgvet");
        cluster.must(&format!("kill -{signal} {}", launcher.pids()[0]));
        launcher.wait().unwrap();
        assert_eq!(cluster.leftovers().is_empty(), signal == "TERM");
        assert_eq!(cluster.report("silent")["verdict"], "error");
    }
    cluster.wait_until(r#"[ -z "$(kubectl get jobs,pods -o name)" ]"#);
}

#[test]
#[ignore = "needs a cluster"]
fn a_dry_run_makes_nothing_and_asks_for_what_each_stage_needs() {
    let cluster = Cluster::take();
    cluster.create(vec![simulated("gpu", "a")]);
    for (stage, privileged, gpus) in [
        ("image", Value::Null, Value::Null),
        ("device", json!(true), Value::Null),
        ("bandwidth", json!(true), json!("8")),
    ] {
        let run = cluster.fleet(&format!(
            "--selector simulated --dry-run -- --stage {stage}"
        ));
        let container = &run.report["items"][0]["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["securityContext"]["privileged"], privileged);
        assert_eq!(container["resources"]["limits"]["nvidia.com/gpu"], gpus);
        let create = cluster.shell("kubectl create --dry-run=server -f -");
        create.stdin_bytes(run.stdout).run().unwrap();
    }
    assert!(!cluster.path("reports").exists());
}

/// Gives the calls to kubectl, and the peak memory of the launcher or any kubectl in KiB.
fn launch_on_simulated_nodes(cluster: &Cluster, count: usize) -> [usize; 2] {
    let pool = format!("of{count}");
    cluster.create(
        (0..count)
            .map(|at| simulated(&format!("{pool}-{at}"), &pool))
            .collect(),
    );
    let run = Run::of(cluster.shell(&format!(
        "IMGVET_LOG=debug /usr/bin/time -q -o usage -f '%M %e' $imgvet fleet --kubernetes reports \
         --format json --selector simulated={pool} --parallel 50 --start-timeout 1s -- --stage image"
    )));
    assert_eq!(
        (run.code, run.report["nodes"].as_array().unwrap().len()),
        (3, count)
    );
    assert_eq!(cluster.leftovers(), "");
    let calls = run.stderr.matches("run kubectl").count();
    let usage = cluster.must("cat usage");
    let (memory, seconds) = usage.split_once(' ').unwrap();
    println!("{count} nodes: {calls} calls, {memory} KiB, {seconds} s");
    [calls, memory.parse().unwrap()]
}

#[test]
#[ignore = "needs a cluster"]
fn calls_and_memory_grow_no_faster_than_the_nodes() {
    let cluster = Cluster::take();
    let [few, many] = [100, 1000].map(|count| launch_on_simulated_nodes(&cluster, count));
    // A batch takes four calls or more, as the cluster's speed decides how often Pods are polled.
    assert!(
        many[0] <= 2 * 10 * few[0] && many[1] <= 10 * few[1],
        "{few:?} {many:?}"
    );
}
