//! Reading the configuration again.

use matip_common::limits;
use matip_config::{Config, LinkChanges};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use utoipa::ToSchema;

use crate::admin::comparison::Changes;
use crate::admin::route::routes;
use crate::admin::{Admin, Call, Error, Json, Result};

routes! { Operate => dry_run, Operate => reload }

/// It has no fields, and refuses any: who asks for a dry run in this way must not get a reload.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reload {}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    pub links: LinkChanges,
    /// In words: the sets of addresses that go another way, and what else differs but for the links.
    #[serde(default)]
    pub changes: Vec<String>,
    /// How many such sets there are. `changes` lists at most 10,000.
    #[serde(default)]
    pub rerouted: usize,
    /// Whether the routes are too entangled to compare in full, so that there may be more.
    #[serde(default)]
    pub more_may_differ: bool,
    /// In a dry run, the keys that keep a reload from being enough.
    #[serde(default)]
    pub restart: Vec<String>,
    /// How many routes there are now.
    pub routes: usize,
    pub warnings: Vec<String>,
}

impl Reloaded {
    /// The links that are `moved` go to another worker.
    fn new(old: &Config, new: &Config, moved: Vec<String>) -> Reloaded {
        let mut changes = Changes::between(old, new);
        changes.links.add_reconnecting(moved);
        Reloaded {
            changes: changes.lines(limits::RELOAD_LISTED_SETS).collect(),
            rerouted: changes.rerouted(),
            more_may_differ: !changes.routing_complete,
            restart: changes.restart.into_iter().map(String::from).collect(),
            links: changes.links,
            routes: new.routes.len(),
            warnings: new.warnings.iter().map(ToString::to_string).collect(),
        }
    }
}

/// What a reload would change: the file and its route tables, against what the switch is running
#[utoipa::path(get, path = "/reload", responses((status = 200, description = "What would change", body = Reloaded)))]
async fn dry_run(call: Call) -> Result<Json<Reloaded>> {
    call.read(|admin| tidily(|| admin.rehearse_reload())).await
}

/// Reads the configuration file again. If it cannot be taken, the old configuration goes on running
#[utoipa::path(post, path = "/reload", responses((status = 200, description = "What has changed", body = Reloaded)))]
async fn reload(call: Call, Json(Reload {}): Json<Reload>) -> Result<Json<Reloaded>> {
    call.act("reload", (), Admin::reload).await
}

/// Reading a large configuration leaves more garbage than the switch will ever use again.
fn tidily<T>(work: impl FnOnce() -> T) -> T {
    let outcome = work();
    mimalloc::collect(true);
    outcome
}

impl Admin {
    /// The outcome is logged, and left to the caller to audit.
    pub fn reload(&self) -> Result<Reloaded> {
        let outcome = tidily(|| self.try_reload());
        match &outcome {
            Ok(Reloaded { links, routes, rerouted, warnings, .. }) => {
                warnings.iter().for_each(|warning| warn!("{warning}"));
                let (added, removed, changed) = (links.added.len(), links.removed.len(), links.changed.len());
                info!(added, removed, changed, routes, rerouted, "reloaded");
            }
            Err(error) => warn!("not reloaded; the old configuration goes on running: {error}"),
        }
        outcome
    }

    fn try_reload(&self) -> Result<Reloaded> {
        // The file is read in turn, so that of two reloads the one with the newer file comes last.
        let turn = self.control.lock_changes();
        let old = self.control.config();
        let new = Config::load(&old.path).map_err(Error::invalid)?;
        let moved = self.control.reconfigure(new, &turn)?;
        let new = self.control.config();
        self.reconfigure(&new.admin);
        drop(turn);
        Ok(Reloaded::new(&old, &new, moved))
    }

    fn rehearse_reload(&self) -> Result<Reloaded> {
        let current = self.control.current();
        let (old, new) = (&current.config, Config::load(&current.config.path).map_err(Error::invalid)?);
        let moved = if old.restart_keys(&new).is_empty() {
            self.control.dry_run(&current, &new)?
        } else {
            Vec::new()
        };
        Ok(Reloaded::new(old, &new, moved))
    }
}
