//! Reading the configuration again.

use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use utoipa::ToSchema;

use crate::admin::route::routes;
use crate::admin::{Admin, Call, Error, Json, Result};
use crate::config::{Config, LinkChanges};

routes! { Operate => reload }

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    pub links: LinkChanges,
    /// How many routes there are now.
    pub routes: usize,
    pub warnings: Vec<String>,
}

/// Reads the configuration file again. If it cannot be taken, the old configuration goes on running
#[utoipa::path(post, path = "/reload", responses((status = 200, description = "What has changed", body = Reloaded)))]
async fn reload(call: Call) -> Result<Json<Reloaded>> {
    call.act("reload", (), Admin::reload).await
}

impl Admin {
    /// The outcome is logged, and left to the caller to audit.
    pub fn reload(&self) -> Result<Reloaded> {
        let outcome = self.try_reload();
        match &outcome {
            Ok(Reloaded { links, routes, warnings }) => {
                warnings.iter().for_each(|warning| warn!("{warning}"));
                let (added, removed, changed) = (links.added.len(), links.removed.len(), links.changed.len());
                info!(added, removed, changed, routes, "reloaded");
            }
            Err(error) => warn!("not reloaded; the old configuration goes on running: {error}"),
        }
        // Reading a large configuration leaves more garbage than the switch will ever use again.
        mimalloc::collect(true);
        outcome
    }

    fn try_reload(&self) -> Result<Reloaded> {
        // The file is read in turn, so that of two reloads the one with the newer file comes last.
        let turn = self.control.take_turn();
        let old = self.control.config();
        let new = Config::load(&old.path).map_err(Error::invalid)?;
        let (mut links, routes) = (LinkChanges::between(&old, &new), new.routes.len());
        let (warnings, settings) =
            (new.warnings.iter().map(ToString::to_string).collect(), new.admin.clone());
        links.add_reconnecting(self.control.reconfigure(new, &turn)?);
        self.reconfigure(&settings);
        Ok(Reloaded { links, routes, warnings })
    }
}
