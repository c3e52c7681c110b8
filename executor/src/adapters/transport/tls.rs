//! TLS to a pod, inside the API server's tunnel.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::cluster::Stream;

pub(crate) struct Client {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Client {
    /// All are in PEM. Without an authority, any certificate is taken.
    pub fn new(name: String, authority: Option<Vec<u8>>, identity: Option<(Vec<u8>, Vec<u8>)>) -> Result<Self, String> {
        #[allow(deprecated, reason = "it takes the provider that kube uses, where to name one would build a second")]
        let builder = ClientConfig::builder();
        let anyone = Arc::new(Anyone(builder.crypto_provider().signature_verification_algorithms));
        let builder = match authority {
            None => builder.dangerous().with_custom_certificate_verifier(anyone),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(&pem, "ca.crt")?);
                builder.with_root_certificates(roots)
            }
        };
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "tls.key holds no private key in PEM")?;
                let config = builder.with_client_auth_cert(certificates(&chain, "tls.crt")?, key);
                config.map_err(|error| format!("the client certificate can't be used: {error}"))?
            }
        };
        let invalid = format!("{name:?} can't be a server's name");
        Ok(Self { connector: Arc::new(config).into(), name: name.try_into().map_err(|_| invalid)? })
    }

    pub async fn wrap(&self, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, String> {
        let stream = self.connector.connect(self.name.clone(), stream).await;
        Ok(Box::new(stream.map_err(|error| format!("TLS: {error}"))?))
    }
}

fn certificates(pem: &[u8], key: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(pem).map(Result::ok).collect();
    all.filter(|all| !all.is_empty()).ok_or_else(|| format!("{key} holds no certificate in PEM"))
}

/// For `insecureSkipVerify`.
#[derive(Debug)]
struct Anyone(WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Anyone {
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
        text: &[u8],
        by: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        crypto::verify_tls12_signature(text, by, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        by: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        crypto::verify_tls13_signature(text, by, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
