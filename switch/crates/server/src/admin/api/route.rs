//! `/route`: where addresses go, and by which rule. `matip route` gives the same answers from a file.

use std::fmt;

use matip_config::{self as config, Config, CopyRule};
use matip_engine::routing::{Explanation, Router, Target};
use matip_record::{LinkId, Reason};
use matip_wire::Address;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::admin::{Call, Error, Json, Query, Result, endpoints};
use crate::runtime::reconfiguration::{self, RunningConfig};

endpoints! { Watch => route }

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RouteQuery {
    /// One address or several.
    #[serde(default)]
    address: Vec<String>,
    /// The link that the message comes from, whose own rules then apply.
    from: Option<String>,
}

/// Where one addressee's message goes, or a copy that it causes.
#[derive(Default, Serialize, ToSchema)]
pub struct Destination {
    address: String,
    /// The address asked about, if that is a group.
    group: Option<String>,
    /// `link`, `intercept`, `not_ours` or `copy`.
    outcome: &'static str,
    link: Option<String>,
    /// Why the message would be intercepted.
    #[serde(serialize_with = "reason_by_name")]
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
    route: Option<RouteLocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    copy: Option<CopyConditions>,
}

#[derive(Serialize, ToSchema)]
pub struct RouteLocation {
    r#match: String,
    /// The route table's file. Null for a route in the configuration itself.
    file: Option<String>,
    line: usize,
}

/// The further conditions of the `[[copy]]` rule on this line. An empty list means no condition.
#[derive(Serialize, ToSchema)]
struct CopyConditions {
    line: usize,
    types: Vec<String>,
    origins: Vec<String>,
    from: Vec<String>,
}

fn reason_by_name<S: serde::Serializer>(reason: &Option<Reason>, out: S) -> Result<S::Ok, S::Error> {
    reason.map(Reason::name).serialize(out)
}

/// Where the running configuration sends addresses. Nothing is sent
#[utoipa::path(get, path = "/route", params(RouteQuery),
    responses((status = 200, description = "Each addressee and each copy", body = Vec<Destination>)))]
async fn route(call: Call, Query(query): Query<RouteQuery>) -> Result<Json<Vec<Destination>>> {
    let parse = |text: &str| text.trim().parse().map_err(|why| Error::invalid(format!("{text:?}: {why}")));
    let addresses = query.address.iter().flat_map(|list| list.split(','));
    let addresses: Vec<Address> = addresses.map(parse).collect::<Result<_>>()?;
    if addresses.is_empty() {
        return Err(Error::invalid("give an `address`"));
    }
    call.read(move |admin| {
        let RunningConfig { config, topology, .. } = admin.control.current();
        let from = query.from.map(|name| reconfiguration::find_link(&topology, &name)).transpose()?;
        let name = |link| topology.link(link).name.clone();
        let destinations = |address| explain(&config, &topology.router, name, address, from);
        Ok(addresses.into_iter().flat_map(destinations).collect())
    })
    .await
}

/// Explains where `address` goes. `router` must be built from `config`, and `name` must know its links.
pub fn explain(
    config: &Config,
    router: &Router,
    name: impl Fn(LinkId) -> String,
    address: Address,
    from: Option<LinkId>,
) -> Vec<Destination> {
    let routed = |Explanation { addressee, target, route }| {
        let (outcome, link, reason) = match target {
            Target::Link(link) => ("link", Some(name(link)), None),
            Target::Intercept(reason) => ("intercept", None, Some(reason)),
            Target::NotOurs => ("not_ours", None, None),
        };
        let group = (addressee != address).then(|| address.to_string());
        let route = route.map(|index| RouteLocation::from(&config.routes[index]));
        Destination { address: addressee.to_string(), group, outcome, link, reason, route, copy: None }
    };
    let copied = |rule: &CopyRule| {
        let sources = rule.from.iter().filter(|_| from.is_none());
        let copy = Some(CopyConditions {
            line: rule.line,
            types: rule.types.clone(),
            origins: rule.origins.iter().map(ToString::to_string).collect(),
            from: sources.map(|&link| config.links[link].name.clone()).collect(),
        });
        let link = Some(config.links[rule.link].name.clone());
        Destination { address: address.to_string(), outcome: "copy", link, copy, ..Default::default() }
    };
    let copies = router.explain_copies(address, from).into_iter().map(|index| copied(&config.copies[index]));
    router.explain(address, from).into_iter().map(routed).chain(copies).collect()
}

impl From<&config::Route> for RouteLocation {
    fn from(route: &config::Route) -> RouteLocation {
        let file = route.file.as_ref().map(|file| file.display().to_string());
        RouteLocation { r#match: route.pattern.to_string(), file, line: route.line }
    }
}

impl fmt::Display for RouteLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "route {} on line {}", self.r#match, self.line)?;
        self.file.iter().try_for_each(|file| write!(f, " of {file}"))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> ", self.address)?;
        match (&self.link, self.reason, &self.copy) {
            (Some(link), _, Some(CopyConditions { line, types, origins, from })) => {
                write!(f, "copy to {link}, by the rule on line {line}")?;
                for (key, values) in [("types", types), ("origins", origins), ("from", from)] {
                    if !values.is_empty() {
                        write!(f, ", only {key} {}", values.join(" "))?;
                    }
                }
            }
            (Some(link), ..) => f.write_str(link)?,
            (None, Some(reason), _) => write!(f, "intercept: {reason}")?,
            (None, None, _) => f.write_str("not ours: outside the link's addressees")?,
        }
        self.route.iter().try_for_each(|route| write!(f, ", by {route}"))?;
        self.group.iter().try_for_each(|group| write!(f, ", as a member of {group}"))
    }
}
