//! Images that are damaged, missing a part, or without an end.

use std::fs;

use fastrand::Rng;
use serde_json::Value;
use tar::EntryType;

use super::{Layout, Tar, assert_refused, gzip, noise, open, tree};
use crate::image::container;

fn tar() -> Tar {
    Tar::default().file("etc/file", noise(3000, 1))
}

/// An image of one layer that is stored as `stored`, and whose configuration describes `plain`.
fn with_layer(stored: &[u8], plain: &[u8]) -> Layout {
    let layout = Layout::empty();
    let config = layout.config("amd64", &[plain.to_vec()]);
    layout.list(&[layout.manifest(&config, &[layout.layer(stored)])]);
    layout
}

#[test]
fn every_blob_is_held_to_its_size_and_digest() {
    let layout = Layout::empty();
    layout.list(&[layout.index(&[layout.image("amd64", &[tar(), tar().file("b", "")])])]);
    let blobs = fs::read_dir(layout.path().join("blobs/sha256")).unwrap();
    let blobs: Vec<_> = blobs.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(blobs.len(), 5);
    for blob in blobs {
        let name = blob.file_name().unwrap().to_str().unwrap();
        let whole = fs::read(&blob).unwrap();
        // In gzip, this byte is of the time, which only the blob's digest covers.
        let mut changed = whole.clone();
        changed[5] ^= 1;
        for bytes in [&changed, &whole[1..], &[&whole[..], b"\n"].concat()] {
            fs::write(&blob, bytes).unwrap();
            assert_refused(&layout.path(), &format!("{name}: it is damaged"));
        }
        fs::remove_file(&blob).unwrap();
        assert_refused(&layout.path(), &format!("{name}: it is missing"));
        fs::write(&blob, whole).unwrap();
    }
    assert!(layout.open().image.exists("/b").unwrap());
}

#[test]
fn a_layer_is_held_to_the_digest_in_the_configuration() {
    let (plain, other) = (tar().bytes(), tar().file("b", "").bytes());
    for stored in [gzip(&other), other] {
        assert_refused(&with_layer(&stored, &plain).path(), "the digest of its tar");
    }
    let layout = Layout::empty();
    layout.list(&[layout.manifest(&layout.config("amd64", &[plain]), &[])]);
    assert_refused(&layout.path(), "has 0 layers, and its configuration 1");
}

#[test]
fn what_is_no_gzip_or_no_tar_is_called_damaged_once() {
    let text = b"not a tar\n".repeat(100);
    let mut corrupt = gzip(&tar().bytes());
    corrupt[10..20].fill(0xff);
    for stored in [&corrupt, &gzip(&text), &text] {
        let error = container::open(&with_layer(stored, &text).path(), None).err();
        let error = error.unwrap().to_string();
        assert_eq!(error.matches("damaged or cut short").count(), 1, "{error}");
    }
}

#[test]
fn a_changed_docker_archive_is_an_error_or_the_same_image() {
    let layout = Layout::of(&[tar()]);
    layout.run("skopeo --insecure-policy copy --tmpdir . oci:layout docker-archive:docker.tar");
    let path = layout.beside("docker.tar");
    let (whole, original) = (fs::read(&path).unwrap(), open(&path));
    let mut random = Rng::with_seed(1);
    let mut refused = 0;
    for round in 0..200 {
        let mut bytes = whole.clone();
        let at = random.usize(..bytes.len());
        match round % 4 {
            0 => bytes.truncate(at),
            _ => bytes[at] ^= 1,
        }
        fs::write(&path, bytes).unwrap();
        let Ok(changed) = container::open(&path, None) else {
            refused += 1;
            continue;
        };
        assert_eq!(changed.config, original.config, "{at}");
        assert_eq!(tree(&changed.image), tree(&original.image), "{at}");
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn a_layer_needs_no_end_marker_and_a_tar_of_a_root_does() {
    // As `umoci insert` writes it.
    let bare = &tar().0[..512 + 3000];
    let layout = with_layer(&gzip(bare), bare);
    let file = layout.open().image.read("/etc/file", 3000).unwrap();
    assert_eq!(file.unwrap(), noise(3000, 1));

    let cut = &bare[..2000];
    assert_refused(&with_layer(&gzip(cut), cut).path(), "damaged or cut short");
    for bytes in [tar().0, gzip(&tar().0), cut.to_vec()] {
        fs::write(layout.beside("root.tar"), bytes).unwrap();
        assert_refused(&layout.beside("root.tar"), "the tar has no end");
    }
}

#[test]
fn an_endless_layer_is_refused_where_it_begins() {
    // 1 TiB of zeros would take minutes to unpack.
    let zeros = zstd::encode_all(&vec![0; 64 << 20][..], 1).unwrap();
    let endless = zeros.repeat(16 << 10);
    for (kind, cause) in [
        (None, "goes on after the end of its tar"),
        (Some(EntryType::Regular), "more than 500000000000 bytes"),
        (Some(EntryType::GNULongName), "limit of 1 MiB"),
        (Some(EntryType::XHeader), "limit of 1 MiB"),
    ] {
        let start = kind.map_or(tar(), |kind| tar().header(kind, "a", 0, "", 1 << 40));
        let start = zstd::encode_all(&start.0[..], 1).unwrap();
        let layout = with_layer(&[&start[..], &endless].concat(), b"");
        assert_refused(&layout.path(), cause);
    }
}

#[test]
fn each_limit_is_an_error_that_names_it() {
    let layout = Layout::of(&vec![Tar::default(); 256]);
    assert_refused(&layout.path(), "more than 255 layers");

    let mut nested: Value = layout.image("amd64", &[]);
    for _ in 0..5 {
        nested = layout.index(&[nested]);
    }
    layout.list(&[nested]);
    assert_refused(&layout.path(), "nested more than 4 deep");

    fs::write(layout.path().join("index.json"), vec![b' '; 9 << 20]).unwrap();
    assert_refused(
        &layout.path(),
        "index.json: it is larger than the limit of 8",
    );

    let long = Tar::default().entry(EntryType::GNULongName, "", 0, "", &[b'a'; 5000]);
    let looping = Tar::default().symlink("a", "b").symlink("b", "a");
    for (tar, cause) in [(long, "more than 4096 bytes"), (looping, "form a loop")] {
        assert_refused(&Layout::of(&[tar.file("a/b", "")]).path(), cause);
    }
}

#[test]
fn a_squashfs_that_is_cut_short_is_an_error() {
    let layout = Layout::of(&[tar()]);
    layout.umoci_unpack();
    layout.run("mksquashfs bundle/rootfs image.sqsh -nopad && truncate -s -1 image.sqsh");
    assert_refused(&layout.beside("image.sqsh"), "shorter than it says");
}

#[test]
fn short_names_that_lead_through_long_links_are_refused() {
    let target = format!("{}/..", "b".repeat(4000));
    let long = Tar::default().entry(EntryType::GNULongLink, "", 0, "", target.as_bytes());
    let path = format!("{}c", "a/".repeat(39));
    let tar = (0..1300).fold(long.symlink("a", "b"), |tar, _| tar.file(&path, ""));
    assert_refused(&Layout::of(&[tar]).path(), "bytes of links");
}
