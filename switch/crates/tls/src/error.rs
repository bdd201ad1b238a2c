//! Why TLS failed, as a small value that is safe to log because it holds none of the peer's text.

use rustls::{AlertDescription, CertificateError, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsError {
    #[error("what the peer sent is not TLS")]
    NotTls,
    #[error("no TLS version or cipher in common; matip speaks TLS 1.2 and 1.3")]
    Incompatible,
    #[error("the peer gave up TLS with the alert {:?}", AlertDescription::from(*.0))]
    Alert(u8),
    #[error("a TLS record is damaged")]
    Damaged,
    #[error("the peer broke the rules of TLS")]
    Misbehaved,
    #[error("the TLS handshake is too long")]
    HandshakeTooLong,
    #[error("a certificate is required, and the peer showed none")]
    NoCertificate,
    #[error("the certificate is not from the trusted authority")]
    UnknownAuthority,
    #[error("the certificate is not for the expected name")]
    WrongName,
    #[error("the certificate has expired")]
    Expired,
    #[error("the certificate is not valid yet")]
    NotYetValid,
    #[error("the certificate's extended key usage does not allow this use")]
    WrongPurpose,
    #[error(
        "the certificate is malformed, wrongly signed, older than X.509 version 3, or an authority's own"
    )]
    BadCertificate,
}

impl From<Error> for TlsError {
    fn from(error: Error) -> TlsError {
        use CertificateError::*;
        match error {
            Error::InvalidMessage(_) => Self::NotTls,
            Error::PeerIncompatible(_) => Self::Incompatible,
            Error::AlertReceived(alert) => Self::Alert(alert.into()),
            Error::DecryptError => Self::Damaged,
            Error::NoCertificatesPresented => Self::NoCertificate,
            Error::InvalidCertificate(error) => match error {
                UnknownIssuer => Self::UnknownAuthority,
                NotValidForName | NotValidForNameContext { .. } => Self::WrongName,
                Expired | ExpiredContext { .. } => Self::Expired,
                NotValidYet | NotValidYetContext { .. } => Self::NotYetValid,
                InvalidPurpose | InvalidPurposeContext { .. } => Self::WrongPurpose,
                _ => Self::BadCertificate,
            },
            _ => Self::Misbehaved,
        }
    }
}
