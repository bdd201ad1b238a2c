//! `matip send` and `matip recv`, with the switch as their peer.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::cost::Cost;
use crate::hub::Hub;
use crate::peers::{self, MESSAGE_BYTES, Receiver, Template, WINDOW};
use crate::relay::Plain;
use crate::table::{Table, grouped};
use crate::tls;

/// Besides the usual links, W7 has the default window, NB has no BATAP, and EB has EBCDIC.
fn start(matip: &Path) -> Result<Hub<'_>> {
    let links = [
        peers::link("W7", "batap = true"),
        peers::link("NB", "batap = false"),
        peers::batap_link("EB", "coding = 'ebcdic'"),
    ];
    tls::start(matip, &(peers::configuration() + &links.concat())).map(|(hub, _)| hub)
}

/// The switch's address, and the flags for a session of this link.
fn session(hub: &Hub, link: &str, with_tls: bool) -> String {
    let peer = if with_tls { tls::arguments(hub) } else { hub.address().to_string() };
    let flags = match link {
        "NB" => "",
        "EB" => "--batap --coding ebcdic",
        _ => "--batap",
    };
    format!("{peer} --hld {:04X} {flags}", peers::hld(link).0)
}

pub fn send(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    let (hub, mut message) = (start(matip)?, Template::new(&["BA"], MESSAGE_BYTES));
    for (how, files, count, link, window, with_tls) in [
        ("in one file, window 900", 1, 100, "AA", WINDOW, false),
        ("in a file each, window 900", 10_000, 10_000, "AA", WINDOW, false),
        ("in one file, window 900", 1, 300_000, "AA", WINDOW, false),
        ("in one file, window 7", 1, 10_000, "AA", 7, false),
        ("in one file, without BATAP", 1, 300_000, "NB", WINDOW, false),
        ("in one file, window 900, TLS", 1, 300_000, "AA", WINDOW, true),
        ("in one file, window 900, EBCDIC", 1, 300_000, "EB", WINDOW, false),
    ] {
        let mut command = format!("send --window {window} --to {}", session(&hub, link, with_tls));
        for file in 0..files {
            let (mut content, each) = (Vec::new(), count / files);
            (file * each..(file + 1) * each).for_each(|number| content.extend(message.numbered(number)));
            fs::write(hub.path(&format!("{file}.tty")), content)?;
            command += &format!(" {file}.tty");
        }
        let cost = Cost::repeated(|| {
            let (cost, _) = hub.run(&command, count)?;
            Receiver::open(hub.address(), "BA")?.receive_until(count)?;
            hub.await_empty("BA").map(|()| cost)
        })?;
        table.add(&format!("{} {how}", grouped(count)), "message", cost, plain.short());
    }
    Ok(())
}

pub fn recv(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    let hub = start(matip)?;
    for (how, count, link, output, with_tls) in [
        ("to a pipe, window 900", 100, "BA", "", false),
        ("to a pipe, window 900", 300_000, "BA", "", false),
        ("to a pipe, window 7", 10_000, "W7", "", false),
        ("to a pipe, without BATAP", 300_000, "NB", "", false),
        ("to a pipe, window 900, TLS", 300_000, "BA", "", true),
        ("to a pipe, window 900, EBCDIC", 300_000, "EB", "", false),
        ("as JSON, window 900", 100_000, "BA", "--json", false),
        ("to a file each, window 7", 1000, "W7", "--out in", false),
        ("to a file each, window 900", 1000, "BA", "--out in", false),
    ] {
        let command = format!("recv --count {count} {output} --from {}", session(&hub, link, with_tls));
        let mut message = Template::new(&[link], MESSAGE_BYTES);
        let cost = Cost::repeated(|| {
            hub.fill(link, count)?;
            let (cost, printed) = hub.run(&command, count)?;
            let messages = messages_in(&hub, output, &printed)?;
            ensure!(messages.len() as u64 == count, "{} of {count} messages came", messages.len());
            let wrong = (0..).zip(messages).find(|(number, it)| it != message.numbered(*number));
            ensure!(wrong.is_none(), "message {} is wrong", wrong.unwrap_or_default().0);
            Ok(cost)
        })?;
        table.add(&format!("{} {how}", grouped(count)), "message", cost, plain.short());
    }
    Ok(())
}

/// The messages that `recv` has written out, given its `output` flags and what it `printed`.
fn messages_in(hub: &Hub, output: &str, printed: &[u8]) -> Result<Vec<Vec<u8>>> {
    #[derive(serde::Deserialize)]
    struct Object<'a> {
        hex: &'a str,
    }
    let from_json = |line| {
        let Object { hex } = serde_json::from_str(line)?;
        (0..hex.len()).step_by(2).map(|at| Ok(u8::from_str_radix(&hex[at..at + 2], 16)?)).collect()
    };
    match output {
        "" => Ok(printed.chunks(MESSAGE_BYTES + 1).map(|line| line.trim_ascii_end().to_vec()).collect()),
        "--json" => str::from_utf8(printed)?.lines().map(from_json).collect(),
        _ => str::from_utf8(printed)?.lines().map(|name| Ok(fs::read(hub.path(name))?)).collect(),
    }
}
