//! Issuing certificates.

use std::{fmt, net::IpAddr, time::Duration};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, PKCS_ECDSA_P256_SHA256,
};
use time::OffsetDateTime;

use crate::Error;

/// The authority's key never leaves its Secret and the manager, so only leaves rotate.
const AUTHORITY_VALIDITY: Duration = Duration::from_hours(24 * 365 * 30);
/// Certificates are backdated by this much, for nodes whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// The authority that the manager and every runner trust.
pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

/// A leaf certificate, its key, and the authority that its peers must come from. All are PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    /// The authority's certificate.
    pub authority: String,
    /// The leaf certificate.
    pub certificate: String,
    /// The leaf's private key.
    pub key: String,
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Identity(<redacted>)")
    }
}

/// The DNS names of one namespace's runners.
#[derive(Clone, Copy, Debug)]
pub struct RunnerNames<'a> {
    /// The namespace.
    pub namespace: &'a str,
    /// The cluster's domain.
    pub domain: &'a str,
}

impl RunnerNames<'_> {
    /// The record that cluster DNS has for a pod's address.
    pub fn by_address(&self, address: IpAddr) -> String {
        let label = match address {
            IpAddr::V4(address) => address.to_string().replace('.', "-"),
            // Written in full: `fd00::` shortened would end the label in a dash.
            IpAddr::V6(address) => {
                address.segments().map(|segment| format!("{segment:x}")).join("-")
            }
        };
        self.under_pods(&label)
    }

    /// The record that the headless Service `tf-runner` gives a pod with this host name.
    pub fn by_hostname(&self, hostname: &str) -> String {
        format!("{hostname}.tf-runner.{}.svc.{}", self.namespace, self.domain)
    }

    pub(crate) fn under_pods(&self, label: &str) -> String {
        format!("{label}.{}.pod.{}", self.namespace, self.domain)
    }
}

impl Authority {
    /// Makes a new authority with a new key.
    pub fn generate(now: Timestamp) -> Result<Self, Error> {
        Self::generate_named("Nigari runner authority", now)
    }

    /// Like [`Self::generate`], for another purpose than runners.
    pub fn generate_named(name: &str, now: Timestamp) -> Result<Self, Error> {
        Self::from_params(template(name, Vec::new(), now, AUTHORITY_VALIDITY)?)
    }

    /// An authority constrained to names in `domain`, and so safe for a browser to trust.
    pub fn generate_for_domain(domain: &str, now: Timestamp) -> Result<Self, Error> {
        let mut params = template("Nigari local cluster", Vec::new(), now, AUTHORITY_VALIDITY)?;
        let no_addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName(domain.to_owned())],
            excluded_subtrees: no_addresses.map(GeneralSubtree::IpAddress).into(),
        });
        Self::from_params(params)
    }

    fn from_params(mut params: CertificateParams) -> Result<Self, Error> {
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(Error::Issue)?;
        let certificate = params.self_signed(&key).map_err(Error::Issue)?.pem();
        Ok(Self { certificate, issuer: Issuer::new(params, key) })
    }

    /// Loads the PEM from [`Self::certificate`] and [`Self::key`].
    pub fn load(certificate: &str, key: &str) -> Result<Self, Error> {
        let key = KeyPair::from_pem(key).map_err(Error::Load)?;
        let issuer = Issuer::from_ca_cert_pem(certificate, key).map_err(Error::Load)?;
        Ok(Self { certificate: certificate.to_owned(), issuer })
    }

    /// The authority's certificate, as PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// The authority's private key, as PEM.
    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A server-only certificate for both forms of a namespace's runner names.
    pub fn issue_runner(
        &self,
        names: RunnerNames<'_>,
        now: Timestamp,
        validity: Duration,
    ) -> Result<Identity, Error> {
        let params = template(
            "tf-runner",
            vec![names.under_pods("*"), names.by_hostname("*")],
            now,
            validity,
        )?;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A server-only certificate for DNS names or IP addresses.
    pub fn issue_server(
        &self,
        hosts: &[&str],
        now: Timestamp,
        validity: Duration,
    ) -> Result<Identity, Error> {
        let hosts = hosts.iter().map(ToString::to_string).collect();
        let params = template("nigari-server", hosts, now, validity)?;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// The client-only certificate that runners accept.
    pub fn issue_manager(&self, now: Timestamp, validity: Duration) -> Result<Identity, Error> {
        self.issue(
            template("nigari-manager", Vec::new(), now, validity)?,
            ExtendedKeyUsagePurpose::ClientAuth,
        )
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Identity, Error> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(Error::Issue)?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(Error::Issue)?.pem();
        Ok(Identity { authority: self.certificate.clone(), certificate, key: key.serialize_pem() })
    }
}

fn template(
    name: &str,
    hosts: Vec<String>,
    now: Timestamp,
    validity: Duration,
) -> Result<CertificateParams, Error> {
    let date = |moment: Result<Timestamp, jiff::Error>| {
        let seconds = moment.map_err(|_| Error::Validity)?.as_second();
        OffsetDateTime::from_unix_timestamp(seconds).map_err(|_| Error::Validity)
    };
    let mut params = CertificateParams::new(hosts).map_err(Error::Issue)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date(now.checked_sub(CLOCK_SKEW))?;
    params.not_after = date(now.checked_add(validity))?;
    Ok(params)
}
