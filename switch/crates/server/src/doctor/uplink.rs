//! Examines an uplink as a whole, and then each of its NICs.

use matip_common::text::shell_word;
use matip_config::Config;
use matip_net::interfaces::{Interface, Interfaces};
use matip_net::xdp::attachment;
use matip_net::xdp::uplink::Uplink;

use super::facts::{Host, Nic};
use super::{Finding, Level, nic};
use crate::runtime::uplinks;

/// Returns the findings, and the memory that the uplink's rings would lock.
pub fn examine(
    uplink: &Uplink,
    config: &Config,
    interfaces: &Interfaces,
    workers: Option<&[usize]>,
    host: &Host,
) -> (Vec<Finding>, u64) {
    let mut findings: Vec<_> =
        uplink.named.iter().map(|(named, _)| link(named, uplink, interfaces)).collect();
    let settings = uplinks::settings(config, uplink);
    let (settings, conflict) =
        settings.map_or_else(|refusal| (Default::default(), Some(refusal)), |it| (it, None));
    let refusals = [
        conflict,
        uplinks::check(&config.listeners, config.floating(), interfaces, uplink).err(),
        host.has_multi_buffer.and_then(|has_it| attachment::check_devices(uplink, has_it).err()),
    ];
    findings
        .extend(refusals.into_iter().flatten().map(|refusal| Finding::from(refusal).about(uplink.name())));

    let mut locked_bytes = 0;
    for device in &uplink.devices {
        match Nic::gather(device.clone(), uplink, config, interfaces) {
            Ok(facts) => {
                locked_bytes += nic::locked_bytes(&facts, &settings, host);
                findings.extend(nic::judge(&facts, &settings, workers, host));
            }
            Err(error) => findings.push(Finding::of_error(error).about(&device.name)),
        }
    }
    (findings, locked_bytes)
}

fn link(named: &Interface, uplink: &Uplink, interfaces: &Interfaces) -> Finding {
    let nics = || uplink.devices.iter().filter_map(|device| interfaces.get(device.index));
    let mut down: Vec<_> =
        nics().chain([&uplink.base, named]).filter(|it| !it.is_up).map(|it| &it.name).collect();
    down.dedup();
    let mend = down.into_iter().map(|name| format!("ip link set dev {} up", shell_word(name))).collect();
    let (level, message) = match (named.outage(), nics().find_map(|nic| Some((&nic.name, nic.outage()?)))) {
        (Some(outage), _) if named.is_up => {
            (Level::Failure, format!("{outage}; check the cable and the other end"))
        }
        (Some(outage), _) => (Level::Failure, outage.to_owned()),
        (None, Some((member, outage))) => (Level::Warning, format!("it goes without {member}: {outage}")),
        (None, None) => (Level::Ok, "up, with a carrier".to_owned()),
    };
    Finding { mend, ..level.of("link", message).about(&named.name) }
}
