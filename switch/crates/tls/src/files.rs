//! Reads certificates and keys from PEM files. Each error names the file, and what to do about it.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use matip_common::time::Timestamp;
use matip_common::{limits, text};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore};

use super::{Chain, TlsError, provider};

/// How long before its end a certificate earns a warning.
const NOTICE_DAYS: u64 = 30;

fn read(path: &Path) -> Result<String> {
    let (mut bytes, most) = (Vec::new(), limits::MAX_PEM_BYTES);
    let whole = std::fs::File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes));
    whole.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= most, "{} is larger than {} MiB", path.display(), most >> 20);
    ensure!(
        !matches!(bytes[..], [0x30, 0x80..=0xFF, ..]),
        "{} is binary (DER or PKCS #12); convert it to PEM with openssl",
        path.display()
    );
    let bytes = text::to_plain(bytes).with_context(|| format!("cannot read {}", path.display()))?;
    // Mail and editors indent what is pasted, and files that are joined keep their byte-order marks.
    let text = String::from_utf8_lossy(&bytes).replace('\u{FEFF}', "").replace("----------", "-----\n-----");
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}

pub fn certificates(path: &Path) -> Result<Chain> {
    let chain: Result<Chain, _> = CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    let chain = chain.map_err(|_| anyhow!("{} is damaged or cut short", path.display()))?;
    ensure!(!chain.is_empty(), "{} holds no certificate: no line says BEGIN CERTIFICATE", path.display());
    Ok(chain)
}

pub fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for (number, certificate) in (1..).zip(certificates(path)?) {
        store
            .add(certificate)
            .map_err(|_| anyhow!("certificate {number} of {} is malformed", path.display()))?;
    }
    Ok(store)
}

/// Joins a chain to the key in that file.
pub fn identity(chain: Chain, key_path: &Path) -> Result<CertifiedKey> {
    let (text, path) = (read(key_path)?, key_path.display());
    ensure!(!text.contains("ENCRYPTED"), "{path} has a passphrase; remove it with `openssl pkey`");
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes());
    let key = key.map_err(|_| anyhow!("{path} holds no private key, or a damaged one"))?;
    match CertifiedKey::from_der(chain, key, &provider()) {
        Ok(identity) => Ok(identity),
        Err(Error::InconsistentKeys(_)) => {
            bail!("{path} is not the key of the certificate, which has to come first in its file")
        }
        Err(Error::InvalidCertificate(_)) => {
            bail!("the certificate is malformed, or older than X.509 version 3")
        }
        Err(_) => {
            bail!("the key in {path} is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")
        }
    }
}

/// What a peer will hold against our own certificate, now or soon, whichever authority it trusts.
pub fn certificate_warning(own: &CertifiedKey, serves: bool) -> Option<String> {
    let certificate = ParsedCertificate::try_from(own.cert.first()?).ok()?;
    let algorithms = provider().signature_verification_algorithms.all;
    let fault_in = |days: u64| {
        let time = Duration::from_micros(Timestamp::now().0) + Duration::from_hours(24 * days);
        let (nobody, time) = (RootCertStore::empty(), UnixTime::since_unix_epoch(time));
        verify_server_cert_signed_by_trust_anchor(&certificate, &nobody, &[], time, algorithms)
            .err()
            .map(TlsError::from)
            .filter(|&fault| {
                fault != TlsError::UnknownAuthority && (serves || fault != TlsError::WrongPurpose)
            })
    };
    let soon = || fault_in(NOTICE_DAYS).map(|_| format!("the certificate expires within {NOTICE_DAYS} days"));
    fault_in(0).map(|fault| fault.to_string()).or_else(soon)
}
