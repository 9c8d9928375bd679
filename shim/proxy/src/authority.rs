//! The run's own certificate authority, and the roots that real servers are verified against.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use porta_exec::Context;
use porta_exec::helper::TrustFile;
use porta_plan::{Host, Printable, Proxy, Roots};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType};
use rcgen::{ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{RootCertStore, ServerConfig};

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const CLOCK_SLACK: Duration = Duration::from_secs(3600);
const MAX_BUNDLE_BYTES: usize = 8 << 20;

/// These replace a client's trust store, so they name the system's roots as well.
const BUNDLE_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "npm_config_cafile",
];

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
pub fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Its key never leaves memory.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self, rcgen::Error> {
        let mut params = parameters(Vec::new(), "porta CA for one run")?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(params, KeyPair::generate()?).map(Self)
    }

    pub fn impersonate(&self, host: &Host) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error>> {
        let mut params = parameters(vec![host.bare()], "porta")?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.0)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config))
    }
}

fn parameters(hosts: Vec<String>, name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    (params.not_before, params.not_after) = ((now - CLOCK_SLACK).into(), (now + LIFETIME).into());
    Ok(params)
}

/// PEM text, read before the proxy confines itself and parsed when it is first needed.
#[derive(Default)]
pub struct Trust {
    system: String,
    /// From `--proxy-ca`.
    added: String,
}

impl Trust {
    pub fn read(policy: &Proxy, roots: &Roots) -> Result<Self, String> {
        let mut trust = Self::default();
        for path in policy.authorities.iter().map(|place| roots.bind(place)) {
            let text = porta_layout::read_text(&path, MAX_BUNDLE_BYTES).map_err(|error| error.to_string());
            trust.added +=
                &text.and_then(|text| certificates_in(&text)).context(|| format!("cannot use {}", Printable(&path)))?;
        }
        let is_needed = !policy.credentials.is_empty() || !trust.added.is_empty();
        if let Some(path) = is_needed.then(|| openssl_probe::probe().cert_file).flatten() {
            let text = porta_layout::read_text(&path, MAX_BUNDLE_BYTES)
                .context(|| format!("cannot read {}", Printable(&path)))?;
            trust.system = if text.contains("PRIVATE KEY") { certificates_in(&text)? } else { text };
        }
        Ok(trust)
    }

    /// What the command needs in order to trust the same servers, and the run's CA.
    pub fn files(&self, authority: Option<&Authority>) -> Vec<TrustFile> {
        let added = authority.map(|authority| authority.0.pem()).unwrap_or_default() + &self.added;
        if added.is_empty() {
            return Vec::new();
        }
        let file = |name: &str, text, variables: &[&str]| TrustFile {
            name: name.into(),
            text,
            variables: variables.iter().map(|&variable| variable.into()).collect(),
        };
        vec![
            file("bundle.pem", added.clone() + &self.system, &BUNDLE_VARIABLES),
            file("ca.pem", added, &["NODE_EXTRA_CA_CERTS"]),
        ]
    }

    /// The system's roots, or the web's where it has none.
    pub fn store(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(self.system.as_bytes()).flatten());
        if store.is_empty() {
            store.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(self.added.as_bytes()).flatten());
        store
    }
}

/// The certificates alone: the command gets a copy, and such files often hold the private key too.
fn certificates_in(text: &str) -> Result<String, String> {
    use base64::Engine;
    let mut pem = String::new();
    for certificate in CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes()) {
        let certificate = certificate.map_err(|_| "it is not PEM")?;
        let lines: Vec<_> = certificate.chunks(48).map(|line| base64::prelude::BASE64_STANDARD.encode(line)).collect();
        pem += &format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    }
    if pem.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(pem) }
}
