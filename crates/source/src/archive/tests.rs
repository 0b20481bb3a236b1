use std::{fs, io::Write, os::unix::fs::symlink, path::PathBuf};

use flate2::write::GzEncoder;
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink};
use tempfile::TempDir;

use super::*;
use crate::tree;

/// A name, a kind, and the content or the link's target.
type Entry<'a> = (&'a str, EntryType, &'a str);

/// Writes names into the headers directly, since `tar` would refuse the bad ones.
fn tar(entries: &[Entry]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(name, kind, data) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o644);
        let is_link = matches!(kind, Link | Symlink);
        if is_link {
            header.set_link_name_literal(data).unwrap();
        }
        let content = if is_link { "" } else { data };
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn unpack_bytes(&self, bytes: &[u8], limits: &Limits) -> Result<(), Error> {
        fs::write(self.at("archive"), bytes).unwrap();
        unpack(&self.at("archive"), &self.at("out"), limits)
    }

    fn unpack(&self, entries: &[Entry]) -> Result<(), Error> {
        self.unpack_bytes(&gzip(&tar(entries)), &Limits::default())
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap()
    }
}

#[test]
fn entries_that_leave_the_root_are_refused() {
    let cases: &[(&[Entry], &str)] = &[
        (&[("../x", Regular, "")], "has a path that leaves"),
        (&[("a/../../x", Regular, "")], "has a path that leaves"),
        (&[("a", Link, "../archive")], "is a hard link that leaves"),
        (&[("a", Symlink, "../archive"), ("b", Link, "a")], "is a hard link that leaves"),
        (&[("a", Symlink, ".."), ("a/x", Regular, "")], "written through a link"),
        (&[("a", Char, "")], "special file"),
        (&[("a", Fifo, "")], "special file"),
    ];
    for (entries, why) in cases {
        let fixture = Fixture::new();
        let error = fixture.unpack(entries).unwrap_err();
        assert!(error.to_string().contains(why), "{entries:?}: {error}");
        assert!(!error.retry_can_help());
        assert!(!fixture.at("x").exists());
    }
}

#[test]
fn absolute_paths_are_refused_and_links_out_of_the_root_are_unreadable() {
    let fixture = Fixture::new();
    let outside = fixture.at("x").display().to_string();
    let error = fixture.unpack(&[(&outside, Regular, "")]).unwrap_err();
    assert!(error.to_string().contains("has a path that leaves"), "{error}");
    assert!(!fixture.at("x").exists());

    let cases: &[&[Entry]] = &[
        &[("a", Symlink, &outside)],
        &[("a", Symlink, "../x")],
        &[("a", Symlink, "missing/../../x")],
        &[("a", Symlink, "b/.."), ("b", Symlink, ".")],
    ];
    for entries in cases {
        let fixture = Fixture::new();
        fixture.unpack(entries).unwrap();
        assert_eq!(fs::read_link(fixture.at("out/a")).unwrap(), Path::new("a"), "{entries:?}");
    }
}

#[test]
fn links_that_stay_inside_are_kept() {
    let fixture = Fixture::new();
    let entries = [
        ("./", Directory, ""),
        ("./a/file", Regular, "text"),
        ("b/soft", Symlink, "../a/file"),
        ("hard", Link, "./a/file"),
        ("loop", Symlink, "loop"),
    ];
    fixture.unpack(&entries).unwrap();
    assert_eq!([fixture.read("out/b/soft"), fixture.read("out/hard")], ["text", "text"]);
    assert!(fixture.at("out/b/soft").is_symlink());
}

#[test]
fn a_second_archive_replaces_files_without_following_links() {
    let fixture = Fixture::new();
    let first = [("kept", Regular, "1"), ("link", Symlink, "kept"), ("dir/file", Regular, "1")];
    fixture.unpack(&first).unwrap();
    // Like the link that `tofu init` makes to its plugin cache.
    symlink(fixture.at("cache"), fixture.at("out/plugin")).unwrap();
    fixture.unpack(&[("link", Regular, "2"), ("dir", Regular, "2")]).unwrap();
    assert_eq!(["kept", "link", "dir"].map(|f| fixture.read(&format!("out/{f}"))), ["1", "2", "2"]);
}

#[test]
fn a_second_archive_cannot_turn_an_earlier_link_outward() {
    let fixture = Fixture::new();
    fixture.unpack(&[("dir/", Directory, ""), ("up", Symlink, "dir/..")]).unwrap();
    fixture.unpack(&[("dir", Symlink, ".")]).unwrap();
    assert_eq!(fs::read_link(fixture.at("out/up")).unwrap(), Path::new("up"));
}

#[test]
fn damaged_archives_are_corrupt() {
    let content = "x".repeat(2000);
    let plain = tar(&[("a", Regular, &content)]);
    let whole = gzip(&plain);
    let mut bad_checksum = whole.clone();
    bad_checksum[whole.len() - 6] ^= 1;
    let endless_name = gzip(&tar(&[("n", GNULongName, &"n".repeat(1 << 20)), ("a", Regular, "")]));
    let mut cases = vec![bad_checksum, gzip(&plain[..1500]), plain, endless_name];
    cases.extend((0..whole.len()).map(|length| whole[..length].to_vec()));
    for (number, bytes) in cases.iter().enumerate() {
        let outcome = Fixture::new().unpack_bytes(bytes, &Limits::default());
        assert!(matches!(outcome, Err(Error::CorruptArchive(_))), "case {number}: {outcome:?}");
    }
}

#[test]
fn unpacking_stops_just_past_the_limits() {
    let limits = Limits { max_unpacked_bytes: 8, max_entries: 3 };
    let outcome = |entries: &[Entry]| {
        Fixture::new()
            .unpack_bytes(&gzip(&tar(entries)), &limits)
            .map_err(|error| error.to_string())
    };
    let refusal = |limit: &str| Err(format!("the source is too large: the limit is {limit}"));
    assert_eq!(outcome(&[("a/b", Regular, "1234"), ("c", Regular, "5678")]), Ok(()));
    assert_eq!(outcome(&[("a", Regular, "123456789")]), refusal("8 unpacked bytes"));
    assert_eq!(outcome(&[("a", Regular, "12345"), ("b", Link, "a")]), refusal("8 unpacked bytes"));
    assert_eq!(outcome(&[("a/b/c/d", Regular, "")]), refusal("3 entries"));
}

#[test]
fn packing_keeps_the_chosen_files_and_ignores_times_and_group_permissions() {
    use std::os::unix::fs::PermissionsExt;
    let long = format!("é {}", "n".repeat(150));
    let packed = [0o700, 0o775].map(|mode| {
        let fixture = Fixture::new();
        fixture.unpack(&[("m/run", Regular, "#!"), ("other", Regular, "")]).unwrap();
        fs::write(fixture.at("out/m").join(&long), "long").unwrap();
        symlink(&long, fixture.at("out/m/far")).unwrap();
        symlink("./run", fixture.at("out/m/near")).unwrap();
        fs::set_permissions(fixture.at("out/m/run"), fs::Permissions::from_mode(mode)).unwrap();
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(mode.into());
        File::open(fixture.at("out/m/run")).unwrap().set_modified(time).unwrap();
        let paths = ["m/run", "m", "missing"].map(PathBuf::from);
        pack(&fixture.at("out"), &paths, &fixture.at("packed")).unwrap();
        fs::read(fixture.at("packed")).unwrap()
    });
    assert_eq!(packed[0], packed[1]);

    let fixture = Fixture::new();
    fixture.unpack_bytes(&packed[0], &Limits::default()).unwrap();
    assert_eq!(fixture.read("out/m/far"), "long");
    assert_eq!(fs::read_link(fixture.at("out/m/near")).unwrap().as_os_str(), "./run");
    assert!(tree::is_executable(&fs::metadata(fixture.at("out/m/run")).unwrap()));
    assert!(!fixture.at("out/other").exists());
}

#[test]
fn a_path_through_a_link_is_packed_with_that_link() {
    let (from, to) = (Fixture::new(), Fixture::new());
    from.unpack(&[("real/file", Regular, "text"), ("alias", Symlink, "real")]).unwrap();
    pack(&from.at("out"), &["alias/file".into()], &to.at("packed")).unwrap();
    unpack(&to.at("packed"), &to.at("out"), &Limits::default()).unwrap();
    assert_eq!(to.read("out/alias/file"), "text");
}

#[test]
fn sha256_matches_the_standard_example() {
    let fixture = Fixture::new();
    fs::write(fixture.at("abc"), "abc").unwrap();
    let expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(sha256_file(&fixture.at("abc")).unwrap(), expected);
}

#[test]
fn fuzzed_archives_write_nothing_outside_their_directory() {
    nigari_testing::text(&["d/ l>d l/f h=l/f up>d/.. up/g d/../x"], |listing| {
        let entries = listing
            .split(' ')
            .filter(|word| word.len() < 100 && !word.contains('\0'))
            .map(|word| match (word.split_once('>'), word.split_once('=')) {
                (Some((name, target)), _) => (name, Symlink, target),
                (_, Some((name, target))) => (name, Link, target),
                _ if word.ends_with('/') => (word, Directory, ""),
                _ => (word, Regular, "content"),
            });
        let fixture = Fixture::new();
        let _ = fixture.unpack(&Vec::from_iter(entries));
        let mut names =
            fs::read_dir(fixture.at("")).unwrap().map(|entry| entry.unwrap().file_name());
        assert!(names.all(|name| name == "archive" || name == "out"));
    });
}
