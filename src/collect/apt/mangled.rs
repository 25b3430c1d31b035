//! Every parser of this directory on seeded damage: none may panic, and no signature may survive a changed text.

use fastrand::Rng;

use super::scan::{Names, Wanted, scan};
use super::sources::Parsed;
use super::{config, preferences, release};
use crate::collect::openpgp::{Keyring, dearmour};
use crate::model::apt::catalogue::{Origin, Providers, Relation};
use crate::model::apt::sources::Source;
use crate::model::openpgp::Outcome;
use crate::online::auth::Logins;

const KEY: &[u8] = include_bytes!("../../../tests/apt/samples/key.asc");
const IN_RELEASE: &[u8] = include_bytes!("../../../tests/apt/samples/InRelease");

fn mangled(sample: &[u8], rounds: u64) -> impl Iterator<Item = Vec<u8>> {
    const PIECES: [&str; 16] =
        ["\n", "\n\n", " ", "\"", "[", "]", ":", "/", "#", "@", "{", "/*", "%", "é", "(", "99999999999999999999"];
    (0..rounds).map(move |seed| {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), sample.to_vec());
        for _ in 0..rng.u8(1..5) {
            let start = rng.usize(..=bytes.len());
            let end = if rng.u8(..20) == 0 { bytes.len() } else { bytes.len().min(start + rng.usize(..3)) };
            let piece = match rng.u8(..3) {
                0 => PIECES[rng.usize(..PIECES.len())].into(),
                1 => (start..end).map(|_| rng.u8(..)).collect(),
                _ => Vec::new(),
            };
            bytes.splice(start..end, piece);
        }
        bytes
    })
}

/// Asserts that `accepts` takes some of the damaged texts and refuses others.
#[track_caller]
fn survives(sample: &str, accepts: impl Fn(&str) -> bool) {
    assert!(accepts(sample));
    let accepted = mangled(sample.as_bytes(), 2000).filter(|bytes| accepts(&String::from_utf8_lossy(bytes))).count();
    assert!((1..2000).contains(&accepted), "{accepted}");
}

#[test]
fn sources() {
    let line =
        "deb [arch=amd64 signed-by=/k.gpg] https://me:pw@[::1]:8/a%41 stable main # note\ndeb-src file:/$(ARCH) ./\n";
    let stanza =
        "Types: deb deb-src\nURIs: http://a:1/b\nSuites: c d\nComponents: e\nArchitectures-Add: f\nSigned-By:\n /k\n";
    for (path, sample) in [("a.list", line), ("a.sources", stanza)] {
        survives(sample, |text| {
            let mut parsed = Parsed::default();
            parsed.read(path, text, "amd64");
            for source in Source::group(parsed.entries) {
                source.repository().matches(text);
                source.unusable(&["amd64".into()], &[]);
                source.package_targets(&["amd64".into()]);
            }
            parsed.problems.is_empty()
        });
    }
}

#[test]
fn settings() {
    survives("A { B \"x\" \"y\"; /* c */ L { \"a\"; }; }; // d\n#clear A::B;\n#include \"e\";\n", |text| {
        config::parse(text).iter().all(|(_, statement)| !matches!(statement, config::Statement::Malformed(_)))
    });
}

#[test]
fn pins() {
    survives("Package: src:a[!b]:any /c/\nPin: release o=D*, v=1\nPin-Priority: -10\n", |text| {
        let mut pins = Vec::new();
        preferences::read("a", text, &mut pins).is_ok()
            && pins.iter().all(|pin| !pin.selector.selects_list(&Origin::installed()))
    });
}

#[test]
fn logins() {
    survives("machine https://a.example:8/b login c password d\n", |text| {
        let mut logins = Logins::default();
        logins.read(text);
        logins.find(&"https://a.example:8/b/c".parse().unwrap()).is_some()
    });
}

#[test]
fn package_lists() {
    let names = Names::from([&b"b"[..]]);
    survives("Package: a\nVersion: 1:2-3\nProvides: b (= 1)\nDepends: c:any | b (>= 1),\n b\n\nPackage: c\n", |text| {
        let offers = scan(text.as_bytes(), &Wanted::Providing(&names), &["amd64".into()])
            .map(|it| it.offers)
            .unwrap_or_default();
        let providers = Providers::new(&offers);
        offers.iter().flat_map(|offer| Relation::all(&offer.depends)).filter(|it| providers.satisfy(it)).count() == 2
    });
}

#[test]
fn keyrings() {
    let binary = dearmour(KEY, "PUBLIC KEY BLOCK").unwrap().concat();
    for sample in [KEY, &binary] {
        assert_eq!(Keyring::parse(sample).unwrap().keys().count(), 2);
        assert!(mangled(sample, 300).filter(|bytes| Keyring::parse(bytes).is_err()).count() > 0);
    }
}

#[test]
fn signed_indexes() {
    let keyring = Keyring::parse(KEY).unwrap();
    let vouched_for = |bytes: &[u8]| {
        let index = release::clearsigned(String::new(), bytes, &[&keyring]).ok()?;
        let is_good = index.signatures.ok()?.iter().any(|it| matches!(it.outcome, Outcome::MadeBy(_)));
        is_good.then(|| format!("{:?}", index.release))
    };
    let original = vouched_for(IN_RELEASE).unwrap();
    mangled(IN_RELEASE, 1000).filter_map(|bytes| vouched_for(&bytes)).for_each(|release| assert_eq!(release, original));
}
