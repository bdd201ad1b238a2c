//! A client of the switch's HTTP API, which uses the admin token from the data directory.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use ureq::Agent;

pub struct Api {
    agent: Agent,
    url: String,
    authorization: String,
}

impl Api {
    pub fn new(url: &str, data: &Path) -> Result<Api> {
        let authorization = format!("Bearer {}", std::fs::read_to_string(data.join("admin.token"))?.trim());
        let agent = Agent::config_builder().proxy(None).max_idle_connections(0).build().new_agent();
        Ok(Api { agent, url: url.into(), authorization })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        let request = self.agent.get(format!("{}/api/v1{path}", self.url));
        let answer = request.header("authorization", &self.authorization).call();
        Ok(answer.with_context(|| format!("GET {path}"))?.body_mut().read_json()?)
    }

    pub fn reload(&self) -> Result<()> {
        let request = self.agent.post(format!("{}/api/v1/reload", self.url));
        request.header("authorization", &self.authorization).send_empty().context("POST /reload")?;
        Ok(())
    }

    pub fn scrape(&self) -> Result<()> {
        let answer = self.agent.get(format!("{}/metrics", self.url)).call();
        answer.context("GET /metrics")?.body_mut().read_to_string()?;
        Ok(())
    }
}
