//! `matip route`: asks the switch's own router where addresses go.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Value, json};

use super::print;
use crate::config::{Config, CopyRule};
use crate::engine::LinkId;
use crate::engine::router::{Explanation, Router, Target};
use crate::wire::Address;

#[derive(clap::Args)]
pub struct Args {
    /// Type B addresses, such as LHRKKBA
    #[arg(required = true, value_name = "ADDRESS")]
    addresses: Vec<Address>,
    /// The configuration file
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
    /// The link that the message comes from, whose own rules then apply
    #[arg(long, value_name = "LINK")]
    from: Option<String>,
    /// Print one JSON object for each addressee
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = Config::load(&args.config)?;
    let ids: Vec<_> = (0..).map(LinkId).take(config.links.len()).collect();
    let from = args.from.map(|name| {
        let place = config.links.iter().position(|link| link.name == name);
        place
            .map(|place| ids[place])
            .with_context(|| format!("{} has no link named {name:?}", args.config.display()))
    });
    let from = from.transpose()?;
    let router = Router::new(&config, &ids);
    for address in args.addresses {
        for explanation in router.explain(address, from) {
            let group = Some(address).filter(|&address| address != explanation.addressee);
            if args.json {
                print(to_json(&config, explanation, group))?;
            } else {
                print(to_line(&config, explanation, group))?;
            }
        }
        for place in router.explain_copies(address, from) {
            let rule = &config.copies[place];
            let conditions = conditions(&config, rule, from.is_none());
            if args.json {
                print(copy_to_json(&config, address, rule, conditions))?;
            } else {
                print(copy_to_line(&config, address, rule, conditions))?;
            }
        }
    }
    Ok(())
}

/// What else a message needs for the rule to copy it: each key with its values, which may be none.
type Conditions = [(&'static str, Vec<String>); 3];

fn conditions(config: &Config, rule: &CopyRule, any_link: bool) -> Conditions {
    let from = rule.from.iter().filter(|_| any_link).map(|&link| config.links[link].name.clone());
    let origins = rule.origins.iter().map(ToString::to_string);
    [("types", rule.types.clone()), ("origins", origins.collect()), ("from", from.collect())]
}

fn copy_to_line(config: &Config, address: Address, rule: &CopyRule, conditions: Conditions) -> String {
    let mut line =
        format!("{address} -> copy to {}, by the rule on line {}", config.links[rule.link].name, rule.line);
    for (key, values) in conditions.iter().filter(|(_, values)| !values.is_empty()) {
        line += &format!(", only {key} {}", values.join(" "));
    }
    line
}

fn copy_to_json(config: &Config, address: Address, rule: &CopyRule, conditions: Conditions) -> Value {
    let mut copy = json!({ "line": rule.line });
    for (key, values) in conditions {
        copy[key] = values.into();
    }
    json!({ "address": address.as_str(), "outcome": "copy", "link": config.links[rule.link].name, "copy": copy })
}

fn to_line(config: &Config, explanation: Explanation, group: Option<Address>) -> String {
    let target = match explanation.target {
        Target::Link(link) => config.links[link.index()].name.clone(),
        Target::Intercept(reason) => format!("intercept: {reason}"),
        Target::NotOurs => "not ours: outside the link's addressees".into(),
    };
    let route = explanation.route.map(|place| &config.routes[place]);
    let route = route.map(|route| format!(", by route {} on {}", route.pattern, route.place()));
    let group = group.map(|group| format!(", as a member of {group}"));
    format!("{} -> {target}{}{}", explanation.addressee, route.unwrap_or_default(), group.unwrap_or_default())
}

fn to_json(config: &Config, explanation: Explanation, group: Option<Address>) -> Value {
    let (outcome, link, reason) = match explanation.target {
        Target::Link(link) => ("link", Some(&config.links[link.index()].name), None),
        Target::Intercept(reason) => ("intercept", None, Some(reason.name())),
        Target::NotOurs => ("not_ours", None, None),
    };
    let route = explanation.route.map(|place| &config.routes[place]);
    json!({
        "address": explanation.addressee.as_str(),
        "group": group.as_ref().map(Address::as_str),
        "outcome": outcome,
        "link": link,
        "reason": reason,
        "route": route.map(|route| json!({ "match": route.pattern.to_string(), "file": route.file.as_ref().map(|file| file.display().to_string()), "line": route.line })),
    })
}
