//! `matip check --against`: what a reload would change.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::Serialize;

use crate::admin::api::route::RoutePlace;
use crate::cli::count;
use crate::config::{Config, CopyRule, Link, LinkChanges};
use crate::engine::router::differences::{self, Class, Ruling};

#[derive(Serialize)]
pub struct Changes<'a> {
    /// The keys that a reload would refuse.
    restart: Vec<&'static str>,
    links: LinkChanges,
    routing: Vec<Rerouted<'a>>,
    /// False if there may be more classes than `routing` has.
    routing_complete: bool,
    /// In words: what else bears on where messages go.
    other: Vec<String>,
}

#[derive(Serialize)]
struct Rerouted<'a> {
    r#match: String,
    example: String,
    from: BTreeSet<&'a str>,
    old: Way<'a>,
    new: Way<'a>,
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
enum Way<'a> {
    Link { link: &'a str, route: RoutePlace },
    Group { members: Vec<&'a str> },
    NoRoute,
}

impl<'a> Changes<'a> {
    pub fn between(old: &'a Config, new: &'a Config) -> Changes<'a> {
        let differences = differences::differences(old, new);
        let rerouted = |Class { pattern, example, from, old, new }| Rerouted {
            r#match: pattern.to_string(),
            example: example.to_string(),
            from,
            old: Way::from(old),
            new: Way::from(new),
        };
        Changes {
            restart: old.restart_keys(new),
            links: LinkChanges::between(old, new),
            routing: differences.classes.into_iter().map(rerouted).collect(),
            routing_complete: differences.complete,
            other: other_changes(old, new),
        }
    }
}

fn other_changes(old: &Config, new: &Config) -> Vec<String> {
    let [before, after] = [old, new].map(|config| {
        let copies = config.copies.iter().map(|rule| describe_copy(config, rule));
        copies
            .chain(config.links.iter().flat_map(|link| describe_policy(config, link)))
            .collect::<BTreeSet<_>>()
    });
    let gone = before.difference(&after).map(|rule| format!("no longer: {rule}"));
    let come = after.difference(&before).map(|rule| format!("from now on: {rule}"));
    let priorities =
        (old.priorities != new.priorities).then(|| "priority codes have other priorities".into());
    gone.chain(come).chain(priorities).collect()
}

fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

fn describe_copy(config: &Config, rule: &CopyRule) -> String {
    let from = join(rule.from.iter().map(|&link| &config.links[link].name));
    let conditions = [
        ("types", join(&rule.types)),
        ("origins", join(&rule.origins)),
        ("addressees", join(&rule.addressees)),
        ("from", from),
    ];
    let conditions = conditions.iter().filter(|(_, values)| !values.is_empty());
    let conditions: String = conditions.map(|(key, values)| format!(", only {key} {values}")).collect();
    format!("link {} gets copies{conditions}", config.links[rule.link].name)
}

/// The link's own rules of routing, where they are not the defaults.
fn describe_policy(config: &Config, link: &Link) -> impl Iterator<Item = String> {
    let narrow = |patterns| Some(join(patterns)).filter(|patterns| patterns != "*");
    let rules = [
        narrow(&link.origins).map(|origins| format!("may send only as [{origins}]")),
        narrow(&link.addressees).map(|addressees| format!("has only [{addressees}] delivered here")),
        link.hairpin.then(|| "may get its own messages back".into()),
        link.alternate.map(|place| format!("has the alternate {}", config.links[place].name)),
    ];
    rules.into_iter().flatten().map(|rule| format!("link {} {rule}", link.name))
}

impl<'a> From<Ruling<'a>> for Way<'a> {
    fn from(ruling: Ruling<'a>) -> Way<'a> {
        match ruling {
            Ruling::Route(route, link) => Way::Link { link, route: route.into() },
            Ruling::Group(group) => {
                Way::Group { members: group.members.iter().map(|member| member.as_str()).collect() }
            }
            Ruling::NoRoute => Way::NoRoute,
        }
    }
}

impl Display for Way<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Way::Link { link, route } => write!(f, "{link} ({route})"),
            Way::Group { members } => write!(f, "the group of {}", members.join(" ")),
            Way::NoRoute => f.write_str("no route"),
        }
    }
}

impl Display for Changes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Rerouted { r#match: pattern, example, from, old, new } in &self.routing {
            let example = if example == pattern { String::new() } else { format!(", such as {example}") };
            let from = if from.is_empty() { String::new() } else { format!(", from {}", join(from)) };
            writeln!(f, "{pattern}{example}{from}: {old} -> {new}")?;
        }
        self.other.iter().chain(&self.links.lines()).try_for_each(|line| writeln!(f, "{line}"))?;
        match (self.routing.len(), self.routing_complete) {
            (0, true) => f.write_str("the routes and groups send every address where they did")?,
            (classes, true) => {
                write!(f, "{} of addresses would be routed differently", count(classes, "set"))?
            }
            (classes, false) => write!(
                f,
                "the routes are too entangled to compare in full; {classes} differences were found"
            )?,
        }
        match &self.restart[..] {
            [] => f.write_str("\na reload is enough"),
            keys => write!(f, "\na restart is needed, for a change of {}", keys.join(", ")),
        }
    }
}
