//! Keys and certificates. New keys are on the curve P-256, since `ring` makes no RSA keys.

use base64::{Engine, engine::general_purpose::STANDARD};
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, SerialNumber,
};
use time::{Duration, OffsetDateTime};
use x509_parser::pem::parse_x509_pem;

use super::{Arguments, Entry, secrets::random, texts::texts_of};
use crate::value::{Outcome, Value};

// DER tags, and DER-encoded object identifiers.
const BITS: u8 = 0x03;
const OCTETS: u8 = 0x04;
const SEQUENCE: u8 = 0x30;
const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
const ELLIPTIC: &[u8] = b"\x06\x07\x2a\x86\x48\xce\x3d\x02\x01";
const P256: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
const P384: &[u8] = b"\x06\x05\x2b\x81\x04\x00\x22";
const ED25519: &[u8] = b"\x06\x03\x2b\x65\x70";
/// What comes before the 32 secret bytes of a P-256 key.
const BEFORE_SECRET: &[u8] = b"\x02\x01\x01\x04\x20";

pub(super) const FUNCTIONS: &[Entry] = &[
    ("genPrivateKey", 1..=1, |it| Ok(new_key(&it.text(0)?)?.into())),
    ("genCA", 2..=2, |it| issue(authority(it)?, &new_key("ecdsa")?, None)),
    ("genCAWithKey", 3..=3, |it| issue(authority(it)?, &it.text(2)?, None)),
    ("genSelfSignedCert", 4..=4, |it| issue(leaf(it)?, &new_key("ecdsa")?, None)),
    ("genSelfSignedCertWithKey", 5..=5, |it| issue(leaf(it)?, &it.text(4)?, None)),
    ("genSignedCert", 5..=5, |it| issue(leaf(it)?, &new_key("ecdsa")?, Some(issuer(it)?))),
    ("genSignedCertWithKey", 6..=6, |it| issue(leaf(it)?, &it.text(5)?, Some(issuer(it)?))),
    ("buildCustomCert", 2..=2, |it| {
        let decoded = |index| {
            let bytes = STANDARD.decode(it.text(index)?.replace(['\r', '\n'], "")).ok();
            bytes
                .and_then(|it| String::from_utf8(it).ok())
                .ok_or("expected PEM in Base64".to_owned())
        };
        let (certificate, key) = (decoded(0)?, decoded(1)?);
        Issuer::from_ca_cert_pem(&certificate, read_key(&key)?).map_err(|it| it.to_string())?;
        Ok(pair(&certificate, &key))
    }),
];

fn pair(certificate: &str, key: &str) -> Value {
    Value::dict([("Cert", certificate.into()), ("Key", key.into())])
}

fn subject(name: &str, names: Vec<String>, days: i64) -> Outcome<CertificateParams> {
    let mut params = CertificateParams::new(names).map_err(|error| error.to_string())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from_slice(&random(16)?));
    params.not_before = OffsetDateTime::now_utc();
    let end = params.not_before.checked_add(Duration::seconds(days.saturating_mul(86_400)));
    params.not_after = end.filter(|it| it.year() >= 0).ok_or("the days are out of range")?;
    params.key_usages = vec![KeyUsagePurpose::KeyEncipherment, KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.is_ca = IsCa::ExplicitNoCa;
    Ok(params)
}

fn authority(arguments: &Arguments) -> Outcome<CertificateParams> {
    let mut params = subject(&arguments.text(0)?, Vec::new(), arguments.int(1)?)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

fn leaf(arguments: &Arguments) -> Outcome<CertificateParams> {
    let names = [texts_of(arguments.get(2))?, texts_of(arguments.get(1))?].concat();
    subject(&arguments.text(0)?, names.iter().map(|it| it.to_string()).collect(), arguments.int(3)?)
}

fn issuer(arguments: &Arguments) -> Outcome<Issuer<'static, KeyPair>> {
    let given = arguments.dict(4)?;
    let part = |name: &str| given.borrow().get(name).ok_or("expected what genCA gives")?.shown();
    Issuer::from_ca_cert_pem(&part("Cert")?, read_key(&part("Key")?)?).map_err(|it| it.to_string())
}

fn issue(mut params: CertificateParams, key: &str, issuer: Option<Issuer<KeyPair>>) -> Outcome {
    params.use_authority_key_identifier_extension = issuer.is_some();
    let certificate = match issuer {
        Some(issuer) => params.signed_by(&read_key(key)?, &issuer),
        None => params.self_signed(&read_key(key)?),
    };
    Ok(pair(&certificate.map_err(|error| error.to_string())?.pem(), key))
}

/// Generates a key, in the PEM format that Sprig uses for that kind.
fn new_key(kind: &str) -> Outcome<String> {
    match kind {
        "ed25519" => Ok(pem("PRIVATE KEY", &pkcs8(ED25519, &der(OCTETS, &[&random(32)?])))),
        "ecdsa" => {
            let key =
                KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(|it| it.to_string())?;
            let mut places = key.serialized_der().windows(BEFORE_SECRET.len() + 32);
            let secret =
                places.find(|it| it.starts_with(BEFORE_SECRET)).ok_or("no key was made")?;
            let public = der(0xa1, &[&der(BITS, &[&[0], key.public_key_raw()])]);
            Ok(pem("EC PRIVATE KEY", &der(SEQUENCE, &[secret, &der(0xa0, &[P256]), &public])))
        }
        _ => Err("only \"ecdsa\" and \"ed25519\" keys can be made; for RSA, use the resource \
                  tls_private_key"
            .to_owned()),
    }
}

/// `ring` reads only PKCS #8, which wraps the older forms.
fn read_key(text: &str) -> Outcome<KeyPair> {
    let forms = parse_x509_pem(text.as_bytes()).map(|(_, pem)| match pem.label.as_str() {
        "RSA PRIVATE KEY" => vec![pkcs8(RSA, &pem.contents)],
        "EC PRIVATE KEY" => {
            [P256, P384].map(|curve| pkcs8(&[ELLIPTIC, curve].concat(), &pem.contents)).into()
        }
        _ => vec![pem.contents],
    });
    let key = forms.unwrap_or_default().into_iter().find_map(|it| KeyPair::try_from(it).ok());
    key.ok_or_else(|| {
        "expected a private key as PEM: RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"
            .to_owned()
    })
}

fn pkcs8(algorithm: &[u8], key: &[u8]) -> Vec<u8> {
    der(SEQUENCE, &[b"\x02\x01\x00", &der(SEQUENCE, &[algorithm]), &der(OCTETS, &[key])])
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = Vec::from_iter(content.len().to_be_bytes().into_iter().skip_while(|it| *it == 0));
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8][..], &content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8][..], &length, &content].concat(),
    }
}

fn pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}
