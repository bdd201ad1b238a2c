//! Whoever lacks the key gets nothing and changes nothing.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use super::*;

fn keygen(path: &std::path::Path) -> std::process::Output {
    Command::new(env!("CARGO_BIN_EXE_matip-under-test"))
        .args(["cluster", "keygen"])
        .arg(path)
        .output()
        .unwrap()
}

/// The seed that [`KEY`] spells out.
fn right_key() -> Option<[u8; 32]> {
    Some(std::array::from_fn(|byte| byte as u8))
}

#[test]
fn a_node_with_the_wrong_key_gets_nothing_and_changes_nothing() {
    let nodes = Nodes::new();
    let [a, b, c] = nodes.form();
    c.kill();
    std::fs::remove_dir_all(nodes.sites[2].data_dir()).unwrap();
    let key = nodes.sites[2].folder().join("cluster.key");
    assert!(!keygen(&key).status.success(), "a key is never overwritten");
    std::fs::remove_file(&key).unwrap();
    assert!(keygen(&key).status.success());
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let (term, stranger) = (a.get("/cluster")["term"].clone(), nodes.start(2));
    send(&a, 0..50, 100);
    wait_until("both ends know why", || {
        [member(&a, 2), member(&stranger, 0)].iter().all(|member| member["error"] == "it has another key")
    });
    assert!(stranger.matip_fails(&["cluster", "init"]).contains("it has another key"));
    assert!(stranger.matip_fails(&["cluster", "transfer", "c"]).contains("no leader"));
    assert_eq!(stranger.get("/cluster")["term"], 0);
    stranger.stop();
    let files = nodes.sites[2].data_dir().read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|path| path.is_file()) {
        assert!(!std::fs::read(&file).unwrap().windows(6).any(|bytes| bytes == b"NUMBER"), "{file:?}");
    }
    assert_eq!(a.get("/cluster")["term"], term);
    expect_roles(&b, &["leader", "follower", "follower"]);
    receive(&a, 0..50, 100);
}

/// A real node rejects a wrong server first. So it takes a client that trusts any server to show that the server checks
/// too.
#[test]
fn a_client_that_shows_another_key_or_none_is_told_nothing() {
    let nodes = Nodes::new();
    let a = nodes.start(0);
    let folder = nodes.sites[0].folder();
    assert!(stranger::ask(nodes.address(0), right_key()).is_ok_and(|reply| reply.contains(&b'a')));
    assert!(stranger::ask(nodes.address(0), Some([7; 32])).is_err());
    assert!(stranger::ask(nodes.address(0), None).is_err());
    a.expect_log("rejected a connection");

    let mut plain = TcpStream::connect(nodes.address(0)).unwrap();
    plain.write_all(&stranger::INTRODUCE.repeat(4)).unwrap();
    let mut reply = Vec::new();
    let _ = plain.read_to_end(&mut reply);
    assert!(reply.len() <= 7, "more than a TLS alert: {reply:02X?}");

    a.stop();
    std::fs::write(
        folder.join("cluster.key"),
        "\u{FEFF}# saved by Notepad\r\n".to_owned() + &KEY.to_uppercase().replace('\n', "\r\n"),
    )
    .unwrap();
    let a = nodes.start(0);
    assert!(stranger::ask(nodes.address(0), right_key()).is_ok());
    a.stop();
    std::fs::write(folder.join("cluster.key"), &KEY[2..]).unwrap();
    let parts = [nodes.links(), vec![nodes.table(0, 3)]].concat();
    let refusal = nodes.sites[0].try_start(&parts).err().expect("it refuses");
    assert!(refusal.to_string().contains("64 hexadecimal digits"), "{refusal}");
}

/// The first release sends no greeting, so a copy that runs it looks like a member, except that no member runs it.
#[test]
fn a_caller_of_an_earlier_release_than_any_member_changes_nothing() {
    let nodes = Nodes::new();
    let [a, _b, _c] = nodes.form();
    let reply = stranger::call(nodes.address(0), right_key(), &stranger::TRANSFER).unwrap();
    assert!(String::from_utf8_lossy(&reply).contains("no member of the caller's release"), "{reply:02X?}");
    expect_error(&a, 0, "may be a copy");
    assert!(is_ready(&a));
}

/// A TLS client that trusts any server.
mod stranger {
    use std::sync::Arc;

    use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
    use rustls::crypto::ring;
    use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
    use rustls::{DigitallySignedStruct, Error, SignatureScheme};

    use super::*;

    pub const INTRODUCE: [u8; 5] = [1, 0, 0, 0, 0];
    pub const TRANSFER: [u8; 7] = [3, 0, 0, 0, 1, 2, 0];

    #[derive(Debug)]
    struct Anybody(Option<Arc<rustls::sign::CertifiedKey>>);

    type Signed = Result<HandshakeSignatureValid, Error>;

    impl ServerCertVerifier for Anybody {
        fn verify_server_cert(
            &self,
            _: &CertificateDer,
            _: &[CertificateDer],
            _: &ServerName,
            _: &[u8],
            _: UnixTime,
        ) -> Result<ServerCertVerified, Error> {
            Ok(ServerCertVerified::assertion())
        }

        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
            Ok(HandshakeSignatureValid::assertion())
        }

        fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signed {
            Ok(HandshakeSignatureValid::assertion())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    }

    impl rustls::client::ResolvesClientCert for Anybody {
        fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<rustls::sign::CertifiedKey>> {
            self.0.clone()
        }

        fn only_raw_public_keys(&self) -> bool {
            true
        }

        fn has_certs(&self) -> bool {
            true
        }
    }

    /// Asks a node who it is, showing the key with this seed.
    pub fn ask(address: SocketAddr, seed: Option<[u8; 32]>) -> std::io::Result<Vec<u8>> {
        call(address, seed, &INTRODUCE)
    }

    pub fn call(address: SocketAddr, seed: Option<[u8; 32]>, request: &[u8]) -> std::io::Result<Vec<u8>> {
        let key = seed.map(|seed| {
            let pkcs8 =
                [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &seed].concat();
            let signer = ring::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(pkcs8)).unwrap();
            Arc::new(rustls::sign::CertifiedKey::new(
                vec![signer.public_key().unwrap().to_vec().into()],
                signer.clone(),
            ))
        });
        let anybody = Arc::new(Anybody(key));
        let builder = rustls::ClientConfig::builder_with_provider(matip_tls::provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap().dangerous();
        let settings =
            builder.with_custom_certificate_verifier(anybody.clone()).with_client_cert_resolver(anybody);
        let connection = rustls::ClientConnection::new(settings.into(), address.ip().into()).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, TcpStream::connect(address)?);
        stream.write_all(request)?;
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut reply = vec![0; u32::from_le_bytes(length) as usize];
        stream.read_exact(&mut reply).map(|()| reply)
    }
}
