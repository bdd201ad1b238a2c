//! The Debian package, from the files in packaging/debian.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::tree::{DOCS, Tree, compress, source};
use super::{PACKAGE, Release, last_commit};
use crate::process::output;

pub fn package(release: &Release, stage: &Tree, out: &Path) -> Result<PathBuf> {
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))
        .context("the Debian package needs dpkg and dpkg-dev")?;
    let tree = Tree::new(stage.path("debian/matip-switch"))?;
    let usr = Tree::new(tree.path("usr"))?;
    usr.install(release, "/usr", "share/zsh/vendor-completions")?;
    let mut init = Command::new(&release.binary);
    output(
        init.args(["init", "--data-dir", "/var/lib/matip", "--config"])
            .arg(tree.path("etc/matip/matip.toml")),
    )?;

    // A tilde puts a version such as 1.0.0-rc.1 before 1.0.0.
    let version = release.version.replace('-', "~");
    let values = [
        ("@VERSION@", version.clone()),
        ("@ARCHITECTURE@", architecture.clone()),
        ("@MAINTAINER@", maintainer()),
        ("@DATE@", output(Command::new("date").args(["-Ru", "-d", &format!("@{}", release.time)]))?),
        ("@LIBRARIES@", libraries(stage, &tree)?),
        ("@KIBIBYTES@", shell(&tree, "du -sk --apparent-size . | cut -f1")?),
        ("@MIT@", mit_licence()?),
    ];
    let filled = |name| {
        let fill = |text: String, (mark, value): &(&str, String)| text.replace(mark, value);
        source(&format!("packaging/debian/{name}")).map(|text| values.iter().fold(text, fill))
    };
    usr.write(&format!("{DOCS}/copyright"), &filled("copyright")?)?;
    compress(&usr.write(&format!("{DOCS}/changelog"), &filled("changelog")?)?)?;
    tree.write("DEBIAN/control", &filled("control")?)?;
    for name in ["conffiles", "postinst", "prerm", "postrm"] {
        tree.copy(&format!("packaging/debian/{name}"), &format!("DEBIAN/{name}"))?;
    }
    shell(&tree, "find usr -type f -exec md5sum {} + | LC_ALL=C sort -k2 > DEBIAN/md5sums")?;
    // The modes must not depend on the umask or the checkout.
    shell(&tree, "chmod -R u=rwX,go=rX,a-s . && chmod 755 DEBIAN/post* DEBIAN/pre*")?;

    let path = out.join(format!("{PACKAGE}_{version}_{architecture}.deb"));
    let mut build = Command::new("dpkg-deb");
    build.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).args([&tree.path(""), &path]);
    output(build.env("SOURCE_DATE_EPOCH", &release.time))?;
    Ok(path)
}

/// The maintainer that Debian's own tools would name, or else the last commit's author.
fn maintainer() -> String {
    match (std::env::var("DEBFULLNAME"), std::env::var("DEBEMAIL")) {
        (Ok(name), Ok(address)) => format!("{name} <{address}>"),
        _ => last_commit("%an <%ae>").unwrap_or_else(|| "Local build <root@localhost>".to_owned()),
    }
}

/// The packages of the shared libraries that the program needs.
fn libraries(stage: &Tree, tree: &Tree) -> Result<String> {
    // dpkg-shlibdeps needs these files to exist, but reads nothing from them.
    stage.write("debian/control", "")?;
    Tree::new(tree.path("DEBIAN"))?;
    let mut command = Command::new("dpkg-shlibdeps");
    let line = output(command.arg("-O").arg(tree.path("usr/bin/matip")).current_dir(stage.path("")))?;
    Ok(line.strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps names no library")?.to_owned())
}

/// The text of the MIT licence, indented as the continuation of a control field.
fn mit_licence() -> Result<String> {
    let licence = source("LICENSE-MIT")?;
    let terms = licence.lines().skip_while(|line| !line.starts_with("Permission"));
    Ok(terms
        .map(|line| format!(" {}", if line.is_empty() { "." } else { line }))
        .collect::<Vec<_>>()
        .join("\n"))
}

fn shell(tree: &Tree, line: &str) -> Result<String> {
    output(Command::new("sh").args(["-c", line]).current_dir(tree.path("")))
}
