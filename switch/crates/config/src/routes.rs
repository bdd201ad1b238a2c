//! Checks `[[route]]` and `[[group]]`.

use std::cell::LazyCell;

use foldhash::HashMap;
use matip_wire::Address;

use super::diagnostic::{Problem, SourceFile};
use super::load::Names;
use super::values::value;
use super::{Group, Link, Route, file, route_table};

pub fn check(written: Vec<file::Route>, links: &Names, source: &SourceFile) -> Result<Vec<Route>, Problem> {
    let check_one = |route: file::Route| {
        let mut from = match &route.from {
            Some(from) if from.get_ref().is_empty() => {
                return Err(Problem::at(from, "`from` is empty, so the route would never be used")
                    .help("leave it out for a route that serves every link"));
            }
            Some(from) => from.get_ref().iter().map(|name| links.resolve(name)).collect::<Result<_, _>>()?,
            None => Vec::new(),
        };
        from.sort_unstable();
        let (pattern, line) = (*value(&route.pattern), source.line(&route.pattern));
        Ok(Route { pattern, link: links.resolve(&route.link)?, from, file: None, line })
    };
    // Collecting from `into_iter` reuses the memory of the list, which can be large.
    written.into_iter().map(check_one).collect()
}

/// Adds the routes of each `[[route_table]]`, after those of the configuration itself.
pub fn add_tables(
    tables: &[file::RouteTable],
    links: &[Link],
    routes: &mut Vec<Route>,
    source: &mut SourceFile,
) -> Result<(), Problem> {
    let links = LazyCell::new(|| route_table::LinkNames::new(links));
    tables.iter().try_for_each(|table| {
        route_table::read(&source.locate(&table.file), &links, routes, &mut source.warnings)
            .map_err(|cause| Problem::at(&table.file, cause))
    })
}

pub fn check_groups(written: &[file::Group]) -> Result<Vec<Group>, Problem> {
    let (mut places, mut groups) = (HashMap::default(), Vec::new());
    for (place, group) in written.iter().enumerate() {
        let address = *value(&group.address);
        if let Some(first) = places.insert(address, place) {
            return Err(Problem::at(&group.address, format!("two groups have the address {address}"))
                .and(written[first].address.span(), "the first"));
        }
        if group.members.is_empty() {
            return Err(Problem::at(&group.address, format!("group {address} has no members")));
        }
        groups.push(Group { address, members: group.members.iter().map(value).copied().collect() });
    }
    check_cycles(written, &places)?;
    Ok(groups)
}

/// A depth-first search without recursion, since groups may nest deeper than the thread's stack allows.
fn check_cycles(groups: &[file::Group], places: &HashMap<Address, usize>) -> Result<(), Problem> {
    let mut on_path = vec![false; groups.len()];
    let mut unvisited: Vec<_> = groups.iter().map(|group| group.members.iter()).collect();
    for root in 0..groups.len() {
        let mut path = vec![root];
        while let Some(&group) = path.last() {
            on_path[group] = true;
            let Some(member) = unvisited[group].next() else {
                on_path[group] = false;
                path.pop();
                continue;
            };
            match places.get(value(member)) {
                Some(&inner) if on_path[inner] => {
                    return Err(Problem::at(member, format!("group {} contains itself", value(member)))
                        .and(groups[inner].address.span(), "the group"));
                }
                Some(&inner) => path.push(inner),
                None => {}
            }
        }
    }
    Ok(())
}
