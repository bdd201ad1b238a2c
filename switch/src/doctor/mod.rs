//! Examines a host for the switch. [`facts`] only reads, and [`host`] and [`nic`] only judge, so that they can be
//! tested on NICs that are not at hand.

mod facts;
mod host;
mod nic;

#[cfg(test)]
mod tests;

use anyhow::Result;
use serde::Serialize;

use self::facts::{Disk, Host, Nic};
use crate::config::{Config, Durability};
use crate::net::xdp::device::Device;
use crate::runtime::{cores, network};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The kernel or the driver does not say.
    Unknown,
    /// The switch would work, but not as well as it can.
    Warning,
    /// The switch would not work.
    Failure,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// "host", or the name of an interface.
    pub subject: String,
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    /// Shell commands, for root. Empty if none can mend it, in which case the message says what can.
    pub mend: Vec<String>,
}

impl Level {
    fn of(self, check: &'static str, message: impl Into<String>) -> Finding {
        Finding { subject: "host".to_owned(), check, level: self, message: message.into(), mend: Vec::new() }
    }
}

impl Finding {
    fn mend(mut self, command: impl Into<String>) -> Finding {
        self.mend.push(command.into());
        self
    }

    fn about(self, interface: &str) -> Finding {
        Finding { subject: interface.to_owned(), ..self }
    }
}

/// Examines `interface`, or else those of the configuration.
pub fn examine(configured: Option<&Config>, interface: Option<&str>) -> Result<Vec<Finding>> {
    let defaults = Config::parse("", "")?;
    let config = configured.unwrap_or(&defaults);
    let in_use = network::interface_names(config);
    let names = interface.map_or_else(|| in_use.clone(), |name| vec![name]);
    let host = Host::gather()?;
    // The workers are chosen for all the interfaces, whichever are examined.
    let devices: Vec<_> = in_use.iter().chain(&names).filter_map(|name| Device::find(name).ok()).collect();
    let workers = cores::choose(config, &devices);

    let (mut of_nics, mut locked_bytes) = (Vec::new(), 0);
    for &name in &names {
        let settings = config.interface(name);
        match Device::find(name).and_then(Nic::gather) {
            Ok(nic) => {
                locked_bytes += nic::locked_bytes(&nic.device, &settings);
                of_nics.extend(nic::judge(&nic, &settings, workers.as_deref().ok(), &host));
            }
            Err(error) => of_nics.push(Level::Failure.of("interface", format!("{error:#}")).about(name)),
        }
    }

    let mut findings = Vec::new();
    if !names.is_empty() {
        findings.extend(host::judge(&host, Level::Failure, locked_bytes));
    } else if configured.is_none() {
        // The kernel backend would still work.
        findings.extend(host::judge(&host, Level::Warning, host::default_locked_bytes()));
    }
    let journal = cores::check_allowed("`core` in [journal]", config.journal.core.as_slice(), &host.cores);
    findings.push(match journal.and(workers) {
        Ok(workers) => Level::Ok.of("cores", format!("workers would run on {workers:?}")),
        Err(error) => Level::Failure.of("cores", error.to_string()),
    });
    if configured.is_some() && config.durability == Durability::Sync {
        findings.push(match Disk::gather(&config.data_dir) {
            Ok(disk) => host::judge_disk(&disk, &config.journal),
            Err(error) => {
                Level::Failure.of("data directory", format!("{}: {error}", config.data_dir.display()))
            }
        });
    }
    findings.extend(of_nics);
    Ok(findings)
}
