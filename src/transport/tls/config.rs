//! Sets rustls up. It has no pre-shared keys, so the acceptor signs with a key that it makes for the
//! one connection, and that says nothing about who it is. The proofs of `handshake.rs` do.

use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::ring::{cipher_suite, kx_group, sign};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, Error, PeerIncompatible,
    ServerConfig, ServerConnection, SignatureScheme,
};

/// Also tells a TLS server of another kind at once that we are not its client.
const PROTOCOL: &[u8] = b"libfabric-tcp/1";

#[expect(
    deprecated,
    reason = "the provider with a post-quantum key exchange is a large C library that may abort"
)]
fn provider() -> CryptoProvider {
    CryptoProvider {
        // The other groups take ten times as long, and a job makes a handshake for each peer.
        kx_groups: vec![kx_group::X25519],
        // As strong as that, and faster than the longer key.
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        ..rustls::crypto::ring::default_provider()
    }
}

pub fn connector() -> Result<Connection, Error> {
    let provider = provider();
    let verifier = AnyKey(provider.signature_verification_algorithms);
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    (config.resumption, config.enable_sni) = (Resumption::disabled(), false);
    config.alpn_protocols = vec![PROTOCOL.into()];
    let unsent_name = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
    ClientConnection::new(config.into(), unsent_name).map(Connection::from)
}

pub fn acceptor() -> Result<Connection, Error> {
    let pair = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
    let pair = pair.map_err(|_| Error::FailedToGetRandomBytes)?;
    let key = sign::any_eddsa_type(&pair.as_ref().into())?;
    let public = key.public_key().ok_or(Error::NoCertificatesPresented)?;
    let certified = CertifiedKey::new(vec![public.to_vec().into()], key.clone());
    let resolver = AlwaysResolvesServerRawPublicKeys::new(certified.into());
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(resolver));
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    config.alpn_protocols = vec![PROTOCOL.into()];
    ServerConnection::new(config.into()).map(Connection::from)
}

/// Accepts any public key whose holder has signed the handshake.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
