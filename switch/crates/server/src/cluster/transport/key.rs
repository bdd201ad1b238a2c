//! The cluster's key: the seed of one Ed25519 key pair, which every node has. TLS 1.3 presents the raw public key (RFC
//! 7250), so there is no certificate to issue and none to expire.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use matip_common::text;
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tracing::warn;

/// The protocol versions for ALPN, the preferred one first. Version 2 added the greeting.
pub(super) const PROTOCOLS: [&[u8]; 2] = [b"matip-cluster/2", b"matip-cluster/1"];
/// This prefix turns a seed into a PKCS #8 key (RFC 8410, section 7).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const FILE_HEADER: &str =
    "# The key of a matip cluster. Whoever has it can read and change all its messages.";
const SEED_BYTES: usize = 32;
const MAX_FILE_BYTES: u64 = 4096;

#[derive(Clone)]
pub struct ClusterKey {
    pub(super) acceptor: TlsAcceptor,
    pub(super) connector: TlsConnector,
}

impl ClusterKey {
    /// Writes a new key to a file that must not exist.
    pub fn generate(path: &Path) -> Result<()> {
        let mut seed = [0; SEED_BYTES];
        getrandom::fill(&mut seed).map_err(std::io::Error::other)?;
        let digits: String = seed.iter().map(|byte| format!("{byte:02x}")).collect();
        let write = || {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
            writeln!(file, "{FILE_HEADER}\n{digits}")?;
            file.sync_all()
        };
        write().with_context(|| format!("cannot write a new key to {}", path.display()))
    }

    pub fn load(path: &Path) -> Result<ClusterKey> {
        let read = || {
            if path.metadata()?.permissions().mode() & 0o007 != 0 {
                warn!(file = %path.display(), "every user of this host can read the cluster's key; `chmod o=` it");
            }
            let seed = parse(&text::read(path, MAX_FILE_BYTES)?);
            ClusterKey::from_seed(&seed.context("it does not hold 64 hexadecimal digits")?)
        };
        let advice = "which `matip cluster keygen` makes for all nodes";
        read().with_context(|| format!("cannot read the key {}, {advice}", path.display()))
    }

    fn from_seed(seed: &[u8]) -> Result<ClusterKey> {
        let provider = matip_tls::provider();
        let signer = ring::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from([PKCS8_PREFIX, seed].concat()))?;
        let public = signer.public_key().context("the key has no public half")?.into_owned();
        let own = Arc::new(CertifiedKey::new(vec![public.to_vec().into()], signer));
        let verifier = Arc::new(SameKey { public, algorithms: provider.signature_verification_algorithms });
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own.clone())));
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
        server.alpn_protocols = PROTOCOLS.map(Vec::from).into();
        client.alpn_protocols = server.alpn_protocols.clone();
        server.send_tls13_tickets = 0;
        Ok(ClusterKey { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

fn parse(text: &str) -> Option<Vec<u8>> {
    let lines = text.split(['\r', '\n']).filter(|line| !line.trim_start().starts_with('#'));
    let digits = lines.flat_map(str::chars).filter(|it| !it.is_whitespace()).map(|it| it.to_digit(16));
    let digits = digits.collect::<Option<Vec<_>>>().filter(|digits| digits.len() == 2 * SEED_BYTES)?;
    Some(digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect())
}

/// Accepts only a peer that presents our own public key and signs the handshake with it.
#[derive(Debug)]
struct SameKey {
    public: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, shown: &CertificateDer<'_>) -> Result<(), Error> {
        if **shown == *self.public { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that rustls's client and server verifiers both need. The two traits have no common supertrait.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
