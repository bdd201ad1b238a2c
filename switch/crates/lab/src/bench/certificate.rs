//! The throw-away certificate of a trial with TLS. It is its own authority.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use matip_tls::{TlsPeer, files};

pub const NAME: &str = "switch.invalid";
pub const CERTIFICATE: &str = "switch.pem";
const KEY: &str = "switch.key";

/// Writes a certificate and its key to `folder`, and returns the identity that a client is to expect.
pub fn issue(folder: &Path) -> Result<TlsPeer> {
    let issued = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
    for (name, text) in [(CERTIFICATE, issued.cert.pem()), (KEY, issued.signing_key.serialize_pem())] {
        fs::write(folder.join(name), text)
            .with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    Ok(TlsPeer::new(NAME.try_into()?, files::authorities(&folder.join(CERTIFICATE))?, None))
}

/// The `tls` key of a listener, in a configuration in the same folder.
pub fn listener_key() -> String {
    format!("tls = {{ certificate = \"{CERTIFICATE}\", key = \"{KEY}\" }}\n")
}
