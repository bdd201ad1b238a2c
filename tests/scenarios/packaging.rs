//! What a user gets first: `matip init`, the package and the tarball. `systemd_unit` tests the service.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::harness::*;
use crate::privileged;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn init_writes_a_configuration_that_carries_a_message_and_never_overwrites() {
    let (site, host) = (Site::loopback(), UniqueLoopback::new());
    let matip = |arguments: &[&str]| {
        let mut command = Command::new(MATIP);
        command.args(arguments).current_dir(site.folder());
        command
    };
    output(&mut matip(&["init"]));
    assert!(output(&mut matip(&["check", "--config", "matip.toml"])).ends_with(" 0 warnings\n"));
    let written = fs::read_to_string(site.folder().join("matip.toml")).unwrap();
    let again = matip(&["init", "--data-dir", "other"]).output().unwrap();
    assert!(again.status.code() == Some(1) && String::from_utf8_lossy(&again.stderr).contains("exists"));
    assert_eq!(fs::read_to_string(site.folder().join("matip.toml")).unwrap(), written);

    let hub = site.start_verbatim(&host.rebind(&written));
    let (address, sample) = (hub.address.to_string(), format!("{CHECKOUT}/tests/messages/canonical.tty"));
    output(&mut matip(&["send", "--to", &address, "--hld", "1111", "--batap", &sample]));
    let received =
        output(&mut matip(&["recv", "--from", &address, "--hld", "2222", "--batap", "--count", "1"]));
    assert!(received.contains("ZZ412/14"), "{received}");
}

#[test]
fn every_setting_that_init_suggests_is_valid() {
    let site = Site::loopback();
    output(&mut site.command(&["init", "--data-dir", r#"a "b" \c"#]));
    let path = site.folder().join("matip.toml");
    let is_setting = |line: &&str| line.starts_with("[") || line.split(' ').nth(1) == Some("=");
    let written = fs::read_to_string(&path).unwrap();
    let lines = written.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    fs::write(&path, lines.collect::<Vec<_>>().join("\n")).unwrap();
    assert_eq!(
        output(&mut site.command(&["check"])),
        "valid: 2 listeners, 3 links, 3 routes, 1 group, 0 warnings\n"
    );
    assert_eq!(matip_config::Config::load(&path).unwrap().data_dir, site.folder().join(r#"a "b" \c"#));
}

/// Runs dpkg on a root of its own. The package's scripts keep to that root.
fn dpkg(root: &Path) -> Command {
    let mut command = Command::new("dpkg");
    command.arg(format!("--root={}", root.display())).arg(format!("--log={}/dpkg.log", root.display()));
    command.args(["--force-script-chrootless", "--force-depends"]);
    command
}

#[test]
fn the_package_installs_and_runs_and_its_purge_keeps_the_journal() {
    let Some(_bed) = privileged::bed(Default::default()).filter(|_| has_program("dpkg-shlibdeps")) else {
        return;
    };
    let scratch = tempfile::tempdir().unwrap();
    let mut dist = Command::new(env!("CARGO"));
    let made = output(
        dist.args(["xtask", "dist", "--binary", MATIP, "--out"]).arg(scratch.path()).current_dir(CHECKOUT),
    );
    let [tarball, package] = made.lines().collect::<Vec<_>>()[..] else { panic!("two files: {made}") };

    let root = scratch.path().join("root");
    ["etc", "var/lib/dpkg"].iter().for_each(|folder| fs::create_dir_all(root.join(folder)).unwrap());
    ["etc/passwd", "etc/group"].iter().for_each(|file| fs::write(root.join(file), "").unwrap());
    output(dpkg(&root).args(["--install", package]));
    let (program, config, data) =
        (root.join("usr/bin/matip"), root.join("etc/matip/matip.toml"), root.join("var/lib/matip"));
    assert!(output(Command::new(&program).arg("demo").current_dir(&root)).contains("AF_XDP (native, copy)"));
    output(Command::new(&program).args(["check", "--config"]).arg(&config));
    let folder = fs::metadata(&data).unwrap();
    let users = fs::read_to_string(root.join("etc/passwd")).unwrap();
    assert!(
        users.starts_with("matip:") && users.contains(&format!(":{}:{}:", folder.uid(), folder.gid())),
        "{users}"
    );
    assert!(folder.uid() != 0 && folder.mode() & 0o777 == 0o700);
    assert!(root.join("usr/share/matip-switch/alerts.yml").exists());
    let page = output(Command::new("zcat").arg(root.join("usr/share/man/man1/matip-journal-repair.1.gz")));
    assert!(page.contains(r"\-\-config"), "{page}");
    let complete = r#". usr/share/bash-completion/completions/matip; COMP_WORDS=(matip journal rep); COMP_CWORD=2
        _matip matip rep journal; echo "${COMPREPLY[@]}""#;
    assert_eq!(output(Command::new("bash").args(["-c", complete]).current_dir(&root)), "repair\n");

    fs::write(&config, "# edited").unwrap();
    fs::write(data.join("0000000001.segment"), "undelivered").unwrap();
    output(dpkg(&root).args(["--install", package]));
    assert_eq!(fs::read_to_string(&config).unwrap(), "# edited");
    output(dpkg(&root).args(["--purge", "matip-switch"]));
    assert!(!program.exists() && !config.exists() && data.join("0000000001.segment").exists());

    output(Command::new("tar").args(["--strip-components=1", "-xf", tarball]).current_dir(&root));
    output(Command::new(root.join("bin/matip")).arg("--version"));
    let unit = fs::read_to_string(root.join("lib/systemd/system/matip.service")).unwrap();
    assert!(unit.contains("ExecStart=/usr/local/bin/matip serve"), "{unit}");
}
