//! An RPM package's record is not its files.

use serde_json::json;

use super::fixture::*;
use crate::make::sh;

#[test]
fn what_rpm_installed_must_exist_and_its_ghosts_and_exclusions_need_not() {
    let (alma, library) = (Alma::new(), "/usr/lib64/librdmacm.so.1.3");
    let package =
        format!("librdmacm 51.0-1.el9|{library}|/usr/bin/rping|%ghost /usr/lib64/libghost.so.1");
    // Only a real installation records what was left out.
    sh(
        r#"rpm --root "$1" --dbpath /var/lib/rpm \
            -i --nodeps --ignorearch --excludepath /usr/bin "$2"/*.rpm"#,
        &[&alma.path(), &build(&[&package])],
    );
    let rdma = json!({ "rdma": { "stack": "inbox" } });
    let emptied = alma.judge("packages.files", rdma.clone(), false);
    emptied.has_only(&["fail packages.files librdmacm"]);
    alma.write(library, "x");
    alma.judge("packages.files", rdma.clone(), false)
        .has_only(&[]);
    alma.remove(library);
    alma.judge("packages.files", rdma, false)
        .has_only(&["fail packages.files librdmacm"])
        .says("dnf reinstall librdmacm");
    alma.offline("packages.files")
        .has_only(&["warn packages.files librdmacm"]);
}
