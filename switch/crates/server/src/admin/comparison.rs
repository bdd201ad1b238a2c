//! What differs between two configurations, for a reload and for `matip check --against`.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Display};

use matip_config::{Admission, Config, CopyRule, Link, LinkChanges};
use matip_engine::routing::differences;
use matip_engine::routing::differences::{AddressClass, WinningRule};
use serde::Serialize;

use super::api::route::RoutePlace;

#[derive(Serialize)]
pub struct Changes<'a> {
    /// The keys that a reload would refuse.
    pub restart: Vec<&'static str>,
    pub links: LinkChanges,
    routing: Vec<Rerouted<'a>>,
    /// False if there may be more classes than `routing` has.
    pub routing_complete: bool,
    /// In words: what else differs.
    other: Vec<String>,
    /// The route tables that both configurations were read with, so that an edit of one cannot show.
    pub tables_not_compared: Vec<String>,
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
        let rerouted = |AddressClass { pattern, example, from, old, new }| Rerouted {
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
            tables_not_compared: Vec::new(),
        }
    }

    /// For two configurations that have both just been read.
    pub fn between_files(old: &'a Config, new: &'a Config) -> Changes<'a> {
        let [before, after] = [old, new].map(|config| {
            let mut tables: Vec<_> = config.routes.iter().filter_map(|route| route.file.as_deref()).collect();
            tables.dedup();
            tables.into_iter().filter_map(|table| table.canonicalize().ok()).collect::<BTreeSet<_>>()
        });
        let shared: Vec<_> = before.intersection(&after).map(|table| table.display().to_string()).collect();
        let changes = Changes::between(old, new);
        Changes {
            routing_complete: changes.routing_complete && shared.is_empty(),
            tables_not_compared: shared,
            ..changes
        }
    }

    /// How many sets of addresses are routed differently.
    pub fn rerouted(&self) -> usize {
        self.routing.len()
    }

    /// A line for each of the first `most` of those sets, and for each other change but the links'.
    pub fn lines(&self, most: usize) -> impl Iterator<Item = String> {
        let line = |Rerouted { r#match: pattern, example, from, old, new }: &Rerouted<'_>| {
            let example = if example == pattern { String::new() } else { format!(", such as {example}") };
            let from = if from.is_empty() { String::new() } else { format!(", from {}", join(from)) };
            format!("{pattern}{example}{from}: {old} -> {new}")
        };
        self.routing.iter().take(most).map(line).chain(self.other.iter().cloned())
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
    let settings = settings(old).into_iter().zip(settings(new)).filter(|(old, new)| old != new);
    let settings = settings.map(|((key, old), (_, new))| format!("{key}: {old} -> {new}"));
    let links: HashMap<&str, &Link> = old.links.iter().map(|link| (link.name.as_str(), link)).collect();
    let keys = new.links.iter().filter_map(|link| {
        let was = links.get(link.name.as_str())?;
        let mut keys = was.changed_keys(link);
        // Its default follows `batap`.
        keys.retain(|&key| key != "udp_probe" || was.batap == link.batap);
        (!keys.is_empty()).then(|| format!("link {} has another {}", link.name, keys.join(", ")))
    });
    gone.chain(come).chain(priorities).chain(settings).chain(keys).collect()
}

/// Those that a reload takes, and that belong to no link or route.
fn settings(config: &Config) -> [(&'static str, String); 8] {
    let Admission { max_connections, max_unopened, max_unopened_per_source, open_timeout } = config.admission;
    [
        ("address", config.address.map_or("none".into(), |address| address.to_string())),
        ("memory_limit", format!("{} bytes", config.memory_limit)),
        ("connections_per_second", config.connections_per_second.to_string()),
        ("max_connections", max_connections.to_string()),
        ("max_unopened", max_unopened.to_string()),
        ("max_unopened_per_source", max_unopened_per_source.to_string()),
        ("open_timeout", humantime::format_duration(open_timeout).to_string()),
        ("admin.hosts", format!("[{}]", join(&config.admin.hosts))),
    ]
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

impl<'a> From<WinningRule<'a>> for Way<'a> {
    fn from(ruling: WinningRule<'a>) -> Way<'a> {
        match ruling {
            WinningRule::Route(route, link) => Way::Link { link, route: route.into() },
            WinningRule::Group(group) => {
                Way::Group { members: group.members.iter().map(|member| member.as_str()).collect() }
            }
            WinningRule::NoRoute => Way::NoRoute,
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
