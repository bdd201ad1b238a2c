//! The commands of an operator, each of which is a client of the HTTP API.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::cost::Cost;
use crate::hub::{self, Hub};
use crate::peers::{self, BURST, MESSAGE_BYTES, Receiver, Template};
use crate::relay::Plain;
use crate::table::{Table, grouped};

/// How many messages are in the archive, or in the queue.
const COUNTS: [u64; 2] = [10_000, 500_000];

/// Each reload sends one address to another link. A row is compared with the one of the next smaller input.
pub fn reload(matip: &Path, table: &mut Table) -> Result<()> {
    type Entry = fn(u64) -> String;
    let route: Entry = |number| format!("[[route]]\nmatch = '{number:05}ZZ'\nlink = 'BA'\n");
    let row: Entry = |number| format!("{number:05}ZZ,BA\n");
    let link: Entry = |number| {
        let allow = std::net::Ipv4Addr::from((127 << 24) + (1 << 17) + number as u32);
        format!(
            "[[link]]\nname = 'l{number}'\nbatap = true\nallow = ['{allow}']\n\
             [[route]]\nmatch = '{number:05}ZZ'\nlink = 'l{number}'\n"
        )
    };
    for (what, unit, entry, in_table) in [
        ("routes", "route", route, false),
        ("routes in a table", "route", row, true),
        ("links", "link", link, false),
    ] {
        let mut smaller = None;
        for count in [10, 10_000, 100_000] {
            let (folder, mut entries) = (hub::scratch()?, String::from_iter((0..count).map(entry)));
            if in_table {
                fs::write(folder.path().join("routes.csv"), entries)?;
                entries = "[[route_table]]\nfile = 'routes.csv'\n".into();
            }
            let hub = Hub::start_in(folder, matip, &(peers::configuration() + &entries))?;
            let (config, mut links) = (fs::read_to_string(hub.path("matip.toml"))?, ["CX", "DL"]);
            let cost = Cost::repeated(|| {
                links.reverse();
                let moved = format!("[[route]]\nmatch = 'MOVEDZZ'\nlink = '{}'\n", links[0]);
                fs::write(hub.path("matip.toml"), format!("{config}{moved}"))?;
                let (cost, answer) = hub.ask("reload", count)?;
                ensure!(
                    answer["routes"] == count + 5 && answer["rerouted"] == 1,
                    "a reload gave {answer:.200}"
                );
                Ok(cost)
            })?;
            smaller = Some(table.add(&format!("{} {what}", grouped(count)), unit, cost, smaller));
        }
    }
    Ok(())
}

/// A switch that has delivered so many messages: the first [`BURST`] to CX, and all others to BA.
fn with_archive(matip: &Path, count: u64) -> Result<Hub<'_>> {
    let hub = Hub::start(matip, &peers::configuration())?;
    for (link, count) in [("CX", BURST), ("BA", count - BURST)] {
        hub.fill(link, count)?;
        Receiver::open(hub.address(), link)?.receive_until(count)?;
    }
    Ok(hub)
}

pub fn search(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    for count in COUNTS {
        let hub = with_archive(matip, count)?;
        let search = |filter: &str, expected: u64| {
            let (cost, page) = hub.ask(&format!("archive search --limit 1000 {filter}"), count)?;
            let found = page["messages"].as_array().map_or(0, Vec::len);
            ensure!(found as u64 == expected, "a search with {filter} found {found} messages");
            Ok(cost)
        };
        let mut add =
            |how, cost| table.add(&format!("{}, {how}", grouped(count)), "message", cost, plain.short());
        add("by addressee, before they are indexed", search("--addressee LHRKKCX", BURST)?);
        add("by addressee", Cost::repeated(|| search("--addressee LHRKKCX", BURST))?);
        add("by text", Cost::repeated(|| search(&format!("--text {:012}", count / 2), 1))?);
    }
    Ok(())
}

pub fn export(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    for count in COUNTS {
        let hub = with_archive(matip, count)?;
        hub.ask("archive search --addressee LHRKKCX", count)?;
        let last = format!("{:012}", count - BURST - 1);
        for format in ["csv", "jsonl", "messages"] {
            let cost = Cost::repeated(|| {
                let (cost, output) = hub.run(&format!("archive export --format {format}"), count)?;
                let found = memchr::memmem::find_iter(&output, "JFKKKAA,").count()
                    + memchr::memmem::find_iter(&output, "JFKKKAA 251200").count();
                let is_in_order =
                    memchr::memmem::find(&output[output.len() - MESSAGE_BYTES..], last.as_bytes());
                ensure!(found as u64 == count && is_in_order.is_some(), "the export has {found} messages");
                Ok(cost)
            })?;
            table.add(&format!("{} as `{format}`", grouped(count)), "message", cost, plain.short());
        }
    }
    Ok(())
}

/// One backlog goes through all actions in turn. It is drained before the resend, which checks it byte for byte.
pub fn queue(matip: &Path, plain: &Plain, table: &mut Table) -> Result<()> {
    const ACTIONS: [(&str, &str); 7] = [
        ("queue purge --dry-run", "--link DL"),
        ("queue move", "--link DL --to CX"),
        ("queue reroute", "--link CX"),
        ("queue intercept", "--link DL"),
        ("intercept retry", "--all"),
        ("archive resend", "--link DL"),
        ("queue purge", "--link DL"),
    ];
    for count in [10_000, 300_000] {
        let hub = Hub::start(matip, &peers::configuration())?;
        hub.fill("DL", count)?;
        let mut add =
            |what, cost| table.add(&format!("{}, `{what}`", grouped(count)), "message", cost, plain.short());
        let (cost, page) = hub.ask(&format!("queue list --text {:012}", count - 1), count)?;
        ensure!(page["messages"].as_array().is_some_and(|found| found.len() == 1), "a list gave {page:.200}");
        add("queue list --text", cost);
        for (action, filter) in ACTIONS {
            if action == "archive resend" {
                let message = Template::new(&["DL"], MESSAGE_BYTES);
                Receiver::new(peers::connect(hub.address())?, "DL", message)?.receive_until(count)?;
                hub.await_empty("DL")?;
            }
            let (cost, result) = hub.ask(&format!("{action} {filter}"), count)?;
            ensure!(result["changed"] == count, "`{action}` gave {result}");
            add(action, cost);
        }
    }
    Ok(())
}
