//! The certificate authority of one run. Its key never leaves memory, and nothing trusts it once the run has ended.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tower::BoxError;

pub(super) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

impl Authority {
    /// Creates an authority that can sign only for these domains and addresses or, with none, for any.
    pub(super) fn limited_to<'a>(domains: impl Iterator<Item = &'a str>) -> Result<Self, BoxError> {
        let subnet = |address, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits));
        let permitted_subtrees = Vec::from_iter(domains.map(|domain| match bare(domain).parse::<IpAddr>() {
            Ok(address) => subnet(address, if address.is_ipv4() { 32 } else { 128 }),
            Err(_) => GeneralSubtree::DnsName(domain.into()),
        }));
        // A kind of name that is not mentioned would be allowed.
        let has_addresses =
            permitted_subtrees.iter().any(|subtree| matches!(subtree, GeneralSubtree::IpAddress(_)));
        let all_addresses = [subnet([0; 4].into(), 0), subnet([0u8; 16].into(), 0)];
        let excluded_subtrees = if has_addresses { Vec::new() } else { all_addresses.into() };
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "spendgate, for one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = (!permitted_subtrees.is_empty())
            .then_some(NameConstraints { permitted_subtrees, excluded_subtrees });
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            by_host: Mutex::default(),
        })
    }

    pub(super) fn certificate(&self) -> String {
        self.issuer.pem()
    }

    pub(super) fn server_for(&self, host: &str) -> Result<Arc<ServerConfig>, BoxError> {
        let mut by_host = self.by_host.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = by_host.get(host) {
            return Ok(config.clone());
        }
        let mut params = CertificateParams::new([bare(host).to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, "spendgate");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        #[allow(deprecated, reason = "ring builds with no tool but a C compiler")]
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
        let mut config = config.with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        // HTTP/2 is for a client that offers nothing else.
        config.alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
        Ok(by_host.entry(host.into()).or_insert(config.into()).clone())
    }
}
