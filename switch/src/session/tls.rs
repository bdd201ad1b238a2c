//! The TLS flags of `send` and `recv`. They are named after the keys of the configuration's `tls` tables.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use matip_client::tls::{CertifiedKey, ServerName, TlsPeer, TlsServer, files};
use tracing::warn;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Use TLS, and accept only a peer whose certificate is from this authority (PEM)
    #[arg(long, value_name = "FILE")]
    tls_authority: Option<PathBuf>,
    /// The name that the peer's certificate must have; when connecting, the default is the peer's host
    #[arg(long, value_name = "NAME", requires = "tls_authority")]
    tls_name: Option<String>,
    /// This end's certificate (PEM), for a peer that asks for one, or to listen with TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The private key of --tls-certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
}

impl Args {
    pub fn is_used(&self) -> bool {
        self.tls_authority.is_some() || self.tls_certificate.is_some()
    }

    /// The certificate that the server at `host` must show. `None` without TLS.
    pub fn for_connecting(&self, host: &str) -> Result<Option<TlsPeer>> {
        if self.is_used() && self.tls_authority.is_none() {
            bail!("--tls-authority is needed, to check the peer's certificate");
        }
        self.peer(Some(host), self.identity(false)?)
    }

    /// This end's TLS as a server, and the certificate that a client must show, if any. `None` without TLS.
    pub fn for_listening(&self) -> Result<Option<(TlsServer, Option<TlsPeer>)>> {
        match self.identity(true)? {
            Some(own) => Ok(Some((TlsServer::new(own), self.peer(None, None)?))),
            None if self.is_used() => bail!("listening with TLS needs --tls-certificate and --tls-key"),
            None => Ok(None),
        }
    }

    fn peer(&self, host: Option<&str>, own: Option<CertifiedKey>) -> Result<Option<TlsPeer>> {
        let Some(authority) = &self.tls_authority else { return Ok(None) };
        let name = self.tls_name.as_deref().or(host);
        let name = name.context("--tls-name is needed, to check the peer's certificate")?.trim();
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| anyhow!("--tls-name: {name:?} is neither a DNS name nor an IP address"))?;
        Ok(Some(TlsPeer::new(name, files::authorities(authority).context("--tls-authority")?, own)))
    }

    fn identity(&self, is_server: bool) -> Result<Option<CertifiedKey>> {
        let (Some(certificate), Some(key)) = (&self.tls_certificate, &self.tls_key) else { return Ok(None) };
        let chain = files::certificates(certificate).context("--tls-certificate")?;
        let own = files::identity(chain, key).context("--tls-key")?;
        files::certificate_warning(&own, is_server).inspect(|warning| warn!("--tls-certificate: {warning}"));
        Ok(Some(own))
    }
}
