//! The library's client, changed in two ways to behave as kubectl does: small writes go out at
//! once, and a server may present the very certificate that the kubeconfig trusts.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, retry::RetryPolicy},
};
use rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tower::{BoxError, ServiceBuilder};

pub(super) fn client(config: Config) -> Result<Client> {
    // Two are linked in, so rustls will not choose. It is an error only if one is chosen already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // Only the library's own connector goes through a proxy.
    if config.proxy_url.is_some() {
        return Ok(config.try_into()?);
    }
    let mut tls = config.rustls_client_config()?;
    if let Some(trusted) = config.root_cert.clone().filter(|_| !config.accept_invalid_certs) {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().map(|der| der.as_slice().into()));
        let usual = WebPkiServerVerifier::builder_with_provider(
            roots.into(),
            tls.crypto_provider().clone(),
        )
        .build()?;
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier { trusted, usual }));
    }
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // A quiet command must not look idle to a NAT.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    tcp.set_connect_timeout(config.connect_timeout);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(32)
        .build(https.enable_http1().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

#[derive(Debug)]
struct Verifier {
    trusted: Vec<Vec<u8>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.trusted.iter().any(|trusted| **trusted == **certificate) {
            return self.usual.verify_server_cert(certificate, chain, name, ocsp, now);
        }
        verify_server_name(&certificate.try_into()?, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
