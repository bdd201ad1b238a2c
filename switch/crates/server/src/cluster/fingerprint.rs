//! A hash of the settings that decide where a message goes and who may send it, so that nodes can tell if they differ.
//! What is local to a node is left out: its listeners, cores and files, and the order of entries in its file.

use std::fmt::Display;

use matip_config::Config;
use siphasher::sip::SipHasher13;

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut words: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    words.sort_unstable();
    words.join(",")
}

pub fn of(config: &Config) -> u64 {
    let name = |&link: &usize| &config.links[link].name;
    let links = config.links.iter().map(|link| {
        let dial: Vec<_> = link.dial.iter().map(ToString::to_string).collect();
        let lists = [list(&link.allow), dial.join(","), list(&link.origins), list(&link.addressees)];
        let hlds = [link.peer_hld, link.local_hld].map(list);
        let coding = link.charset.as_ref().map_or(0, |charset| charset.fingerprint());
        let flags = [link.batap, link.hairpin, link.short_blocks, link.service_messages, link.tls.is_some()];
        let numbers = [link.window.into(), link.sessions.into(), link.queue_limit.unwrap_or(0), coding];
        let expiry = link.expire_after.map_or(0, |age| age.as_millis());
        let alternate = list(link.alternate.iter().map(name));
        format!("{} {lists:?} {hlds:?} {flags:?} {numbers:?} {expiry} {alternate}", link.name)
    });
    let groups = config.groups.iter().map(|group| format!("{} {}", group.address, list(&group.members)));
    let copies = config.copies.iter().map(|rule| {
        let from = list(rule.from.iter().map(name));
        let lists = [list(&rule.types), list(&rule.origins), list(&rule.addressees), from];
        format!("{} {lists:?}", name(&rule.link))
    });
    let mut text = [list(config.address), list(links), list(groups), list(copies)].join("\n");
    // Routes are not sorted, because their order breaks ties.
    for route in &config.routes {
        text += &format!("\n{} {} {}", route.pattern, name(&route.link), list(route.from.iter().map(name)));
    }
    SipHasher13::new().hash(text.as_bytes())
}
