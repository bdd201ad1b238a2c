//! What `matip check` says of certificates and keys.

use std::fs;

use super::pki::{issue, openssl, secured};
use crate::harness::*;

/// Runs `matip check` on a listener with these files. Returns whether it passed, and all that it printed.
fn check(site: &Site, certificate: &str, key: &str) -> (bool, String) {
    let config = format!(
        "[[listen]]\naddress = '127.0.0.1'\ntls = {{ certificate = '{certificate}', key = '{key}' }}"
    );
    fs::write(site.folder().join("matip.toml"), config).unwrap();
    let output = site.command(&["check"]).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn says_what_is_wrong() {
    let site = secured(Site::loopback());
    let folder = site.folder();
    issue(folder, "brief", Some("ca"), 2);
    openssl(folder, "x509 -in hub.pem -signkey hub.key -days 0 -out old.pem");
    // A certificate for zero days is still valid during the second in which it was made.
    std::thread::sleep(std::time::Duration::from_secs(1));
    openssl(folder, "x509 -in hub.pem -outform DER -out hub.der");
    openssl(folder, "pkey -in hub.key -aes128 -passout pass:word -out locked.key");
    fs::write(folder.join("cut.pem"), &fs::read(folder.join("hub.pem")).unwrap()[..200]).unwrap();
    for (certificate, key, valid, words) in [
        ("hub.pem", "hub.key", true, "0 warnings"),
        ("brief.pem", "brief.key", true, "expires within 30 days"),
        ("old.pem", "hub.key", true, "has expired"),
        ("ca.pem", "ca.key", true, "an authority's own"),
        ("none.pem", "hub.key", false, "none.pem: No such file"),
        ("hub.key", "hub.key", false, "holds no certificate"),
        ("hub.pem", "hub.pem", false, "holds no private key"),
        ("hub.pem", "aa.key", false, "is not the key of the certificate"),
        ("hub.pem", "locked.key", false, "has a passphrase"),
        ("hub.der", "hub.key", false, "convert it to PEM"),
        ("cut.pem", "hub.key", false, "cut short"),
    ] {
        let (passed, said) = check(&site, certificate, key);
        assert!(passed == valid && said.contains(words), "{certificate}, {key}: {said}");
    }
}

#[test]
fn reads_files_as_people_save_them() {
    let site = secured(Site::loopback());
    let [certificate, key] =
        ["hub.pem", "hub.key"].map(|name| fs::read_to_string(site.folder().join(name)).unwrap());
    let both = format!("{certificate}{key}");
    for saved in [
        format!("\u{FEFF}{certificate}\u{FEFF}{key}").replace('\n', "\r\n").into_bytes(),
        format!("Our certificate:\n{both}").replace('\n', " \n    ").into_bytes(),
        format!("{}{key}", certificate.trim()).into_bytes(),
        format!("\u{FEFF}{both}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        fs::write(site.folder().join("both.pem"), saved).unwrap();
        let (passed, said) = check(&site, "both.pem", "both.pem");
        assert!(passed, "{said}");
    }
}
