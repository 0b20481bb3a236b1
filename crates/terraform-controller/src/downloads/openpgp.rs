//! Detached OpenPGP signatures (RFC 9580): version 4, by RSA or Ed25519 keys, over SHA-2.
//!
//! The keys come from this program or from an administrator, so they are trusted. Their
//! self-signatures are not verified, only read for usage, expiry and revocation.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use ring::{
    digest::{self, SHA1_FOR_LEGACY_USE_ONLY, digest},
    signature::{self, RsaPublicKeyComponents, UnparsedPublicKey},
};

// Packets.
const SIGNATURE: u8 = 2;
const PRIMARY_KEY: u8 = 6;
const SUBKEY: u8 = 14;
// Kinds of signature.
const OF_DOCUMENT: u8 = 0x00;
const REVOKES_PRIMARY_KEY: u8 = 0x20;
const REVOKES_SUBKEY: u8 = 0x28;
// Subpackets.
const CREATED: u8 = 2;
const SIGNATURE_LIFETIME: u8 = 3;
const KEY_LIFETIME: u8 = 9;
const ISSUER: u8 = 16;
const KEY_FLAGS: u8 = 27;
const ISSUER_FINGERPRINT: u8 = 33;
const CRITICAL: u8 = 0x80;
const MAY_SIGN: u8 = 0x02;
// Algorithms.
const RSA: [u8; 2] = [1, 3];
const EDDSA: u8 = 22;
const ED25519_CURVE: &[u8] = &[0x2b, 0x06, 0x01, 0x04, 0x01, 0xda, 0x47, 0x0f, 0x01];

/// Public keys and their subkeys.
pub(crate) struct Keys(Vec<Key>);

struct Key {
    fingerprint: Vec<u8>,
    /// The position of its primary key, which may be its own.
    primary: usize,
    material: Option<Material>,
    created: i64,
    /// The time of the self-signature that `expires` and `may_sign` come from.
    self_signed_at: i64,
    expires: Option<i64>,
    may_sign: bool,
    is_revoked: bool,
}

enum Material {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    Ed25519(Vec<u8>),
}

struct Signature<'a> {
    kind: u8,
    hash: u8,
    /// The start of the packet, which is signed along with the document.
    signed: &'a [u8],
    subpackets: Vec<(u8, &'a [u8])>,
    /// The last eight bytes of the signer's fingerprint.
    issuer: &'a [u8],
    numbers: Reader<'a>,
}

impl Keys {
    /// Reads one or more armoured blocks, each of whose primary keys must be able to verify.
    pub fn parse(text: &str) -> Result<Self, String> {
        let keys = dearmoured(text).and_then(|bytes| Self::read(&bytes));
        let keys = keys.filter(|keys| !keys.0.is_empty()).ok_or(
            "expected OpenPGP public keys of version 4, as `gpg --export --armor` writes them",
        )?;
        let is_usable = |primary| {
            keys.0
                .iter()
                .any(|key| key.primary == primary && key.may_sign && key.material.is_some())
        };
        match keys.0.iter().find(|key| !is_usable(key.primary)) {
            Some(key) => Err(format!("the key {} cannot sign with RSA or Ed25519", key.name())),
            None => Ok(keys),
        }
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let mut keys = Vec::<Key>::new();
        for (tag, body) in packets(bytes)? {
            match tag {
                PRIMARY_KEY => keys.push(Key::read(body, keys.len())?),
                SUBKEY => keys.push(Key::read(body, keys.last()?.primary)?),
                SIGNATURE => {
                    let primary = keys.last()?.primary;
                    let own = Signature::read(body).filter(|it| keys[primary].has_issued(it));
                    match own {
                        Some(it) if it.kind == REVOKES_PRIMARY_KEY => {
                            keys[primary].is_revoked = true;
                        }
                        Some(it) => keys.last_mut()?.learn(&it),
                        None => {}
                    }
                }
                _ => {}
            }
        }
        Some(Self(keys))
    }

    /// Succeeds if `file`, which may be armoured, has a signature of `document` by a valid key.
    pub fn verify(&self, document: &[u8], file: &[u8], now: Timestamp) -> Result<(), String> {
        let binary = str::from_utf8(file).ok().and_then(dearmoured);
        let found = packets(binary.as_deref().unwrap_or(file)).unwrap_or_default();
        let signatures = found.iter().filter(|(tag, _)| *tag == SIGNATURE);
        let mut complaint = "the file holds no OpenPGP signature of version 4".to_owned();
        for signature in signatures.filter_map(|(_, body)| Signature::read(body)) {
            match self.verify_one(document, &signature, now.as_second()) {
                Ok(()) => return Ok(()),
                Err(why) => complaint = why,
            }
        }
        Err(complaint)
    }

    fn verify_one(&self, document: &[u8], signature: &Signature, now: i64) -> Result<(), String> {
        // A key that is given again, renewed or revoked, replaces the earlier one.
        let key = self.0.iter().rfind(|key| key.has_issued(signature)).ok_or_else(|| {
            format!("they are signed by the unknown key {}", hex::encode_upper(signature.issuer))
        })?;
        let created = signature.seconds(CREATED).unwrap_or(now);
        // Expiry is checked at the time of signing, so old releases stay valid.
        for key in [key, &self.0[key.primary]] {
            if key.is_revoked || key.expires.is_some_and(|end| end <= created) {
                let fate = if key.is_revoked { "is revoked" } else { "had expired when it signed" };
                return Err(format!("the key {} {fate}", key.name()));
            }
        }
        if signature.seconds(SIGNATURE_LIFETIME).is_some_and(|lifetime| created + lifetime <= now) {
            return Err("the signature has expired".to_owned());
        }
        let understood = [CREATED, SIGNATURE_LIFETIME, ISSUER, ISSUER_FINGERPRINT];
        let is_understood =
            |kind: u8| kind & CRITICAL == 0 || understood.contains(&(kind & !CRITICAL));
        let is_good = key.may_sign
            && signature.kind == OF_DOCUMENT
            && signature.subpackets.iter().all(|(kind, _)| is_understood(*kind))
            && key.material.as_ref().and_then(|it| it.verify(document, signature)).is_some();
        is_good.then_some(()).ok_or_else(|| {
            format!("they do not match a binary SHA-2 signature by the key {}", key.name())
        })
    }

    #[cfg(test)]
    pub fn primary_fingerprints(&self) -> Vec<String> {
        let primaries = self.0.iter().enumerate().filter(|(index, key)| key.primary == *index);
        primaries.map(|(_, key)| key.name()).collect()
    }
}

impl Key {
    fn read(body: &[u8], primary: usize) -> Option<Self> {
        let mut reader = Reader(body);
        reader.byte().filter(|version| *version == 4)?;
        let (created, algorithm) = (reader.number(4)? as i64, reader.byte()?);
        let material = if RSA.contains(&algorithm) {
            let (n, e) = (reader.integer()?.to_vec(), reader.integer()?.to_vec());
            Some(Material::Rsa(RsaPublicKeyComponents { n, e }))
        } else if algorithm == EDDSA && reader.counted(1)? == ED25519_CURVE {
            Some(Material::Ed25519(reader.integer()?.strip_prefix(&[0x40])?.to_vec()))
        } else {
            None
        };
        let length = u16::try_from(body.len()).ok()?.to_be_bytes();
        let fingerprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&[0x99], &length[..], body].concat());
        Some(Self {
            fingerprint: fingerprint.as_ref().to_vec(),
            primary,
            material,
            created,
            self_signed_at: 0,
            expires: None,
            may_sign: true,
            is_revoked: false,
        })
    }

    /// Applies a self-signature: a revocation, or the key's expiry and usage.
    fn learn(&mut self, signature: &Signature) {
        let made = signature.seconds(CREATED).unwrap_or_default();
        match signature.kind {
            REVOKES_SUBKEY => self.is_revoked = true,
            // Certifications of a user ID, and the binding of a subkey.
            0x10..=0x13 | 0x18 if made >= self.self_signed_at => {
                self.self_signed_at = made;
                self.expires = signature.seconds(KEY_LIFETIME).map(|it| self.created + it);
                let flags = signature.subpacket(KEY_FLAGS).and_then(<[u8]>::first);
                self.may_sign = flags.is_none_or(|flags| flags & MAY_SIGN != 0);
            }
            _ => {}
        }
    }

    fn has_issued(&self, signature: &Signature) -> bool {
        self.fingerprint.ends_with(signature.issuer)
    }

    fn name(&self) -> String {
        hex::encode_upper(&self.fingerprint)
    }
}

impl Material {
    fn verify(&self, document: &[u8], signature: &Signature) -> Option<()> {
        let (hash, padding) = match signature.hash {
            8 => (&digest::SHA256, &signature::RSA_PKCS1_2048_8192_SHA256),
            9 => (&digest::SHA384, &signature::RSA_PKCS1_2048_8192_SHA384),
            10 => (&digest::SHA512, &signature::RSA_PKCS1_2048_8192_SHA512),
            _ => return None,
        };
        let length = u32::try_from(signature.signed.len()).ok()?.to_be_bytes();
        let message = [document, signature.signed, &[4, 0xff], &length].concat();
        let mut numbers = signature.numbers;
        // OpenPGP drops a number's leading zeros.
        let mut next = |width: usize| {
            let number = numbers.integer()?;
            Some([&vec![0; width.checked_sub(number.len())?][..], number].concat())
        };
        match self {
            Self::Rsa(key) => key.verify(padding, &message, &next(key.n.len())?).ok(),
            Self::Ed25519(key) => UnparsedPublicKey::new(&signature::ED25519, key)
                .verify(digest(hash, &message).as_ref(), &[next(32)?, next(32)?].concat())
                .ok(),
        }
    }
}

impl<'a> Signature<'a> {
    fn read(body: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(body);
        let &[4, kind, _algorithm, hash] = reader.take(4)? else { return None };
        let subpackets = subpackets_of(reader.counted(2)?)?;
        let signed = &body[..body.len() - reader.0.len()];
        let unsigned = subpackets_of(reader.counted(2)?)?;
        let _start_of_hash = reader.take(2)?;
        let (_, issuer) = subpackets
            .iter()
            .chain(&unsigned)
            .copied()
            .find(|(kind, _)| [ISSUER, ISSUER_FINGERPRINT].contains(&(kind & !CRITICAL)))?;
        let issuer = issuer.last_chunk::<8>()?;
        Some(Self { kind, hash, signed, subpackets, issuer, numbers: reader })
    }

    fn subpacket(&self, wanted: u8) -> Option<&'a [u8]> {
        self.subpackets.iter().find(|(kind, _)| kind & !CRITICAL == wanted).map(|it| it.1)
    }

    /// A time or a lifetime. Zero, which means no limit, gives `None`.
    fn seconds(&self, kind: u8) -> Option<i64> {
        Reader(self.subpacket(kind)?).number(4).map(|it| it as i64).filter(|it| *it > 0)
    }
}

#[derive(Clone, Copy)]
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// The bytes that follow a length of this width.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count)
    }

    /// The bytes that follow a length of one, two or five bytes.
    fn variable(&mut self) -> Option<&'a [u8]> {
        let count = match self.number(1)? {
            first @ ..192 => first,
            255 => self.number(4)?,
            first => ((first - 192) << 8) + self.number(1)? + 192,
        };
        self.take(count)
    }

    fn integer(&mut self) -> Option<&'a [u8]> {
        let bits = self.number(2)?;
        self.take(bits.div_ceil(8))
    }
}

/// The tag and the body of each packet.
fn packets(bytes: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let (mut reader, mut packets) = (Reader(bytes), Vec::new());
    while let Some(head) = reader.byte() {
        packets.push(match head >> 6 {
            0b11 => (head & 0x3f, reader.variable()?),
            0b10 if head & 3 < 3 => (head >> 2 & 0x0f, reader.counted(1 << (head & 3))?),
            _ => return None,
        });
    }
    Some(packets)
}

fn subpackets_of(bytes: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let (mut reader, mut subpackets) = (Reader(bytes), Vec::new());
    while !reader.0.is_empty() {
        let (kind, body) = reader.variable()?.split_first()?;
        subpackets.push((*kind, body));
    }
    Some(subpackets)
}

/// The content of every armoured block, or `None` if there is none or one is damaged.
fn dearmoured(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for block in text.split("-----BEGIN PGP ").skip(1) {
        let lines = block.split_once("-----END PGP ")?.0.lines().skip(1).map(str::trim);
        // Skip the headers, which have a colon, and the checksum: `=` and four characters.
        let is_data = |it: &&str| !(it.contains(':') || (it.len() == 5 && it.starts_with('=')));
        bytes.extend(STANDARD.decode(String::from_iter(lines.filter(is_data))).ok()?);
    }
    (!bytes.is_empty()).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// GnuPG made these in 2024, each a key and then its signature of [`DOCUMENT`].
    const RSA_SUBKEY_FOR_A_YEAR: &str = include_str!("samples/rsa-subkey.asc");
    const ED25519: &str = include_str!("samples/ed25519.asc");
    const REVOKED: &str = include_str!("samples/revoked.asc");
    const DOCUMENT: &[u8] = b"sums\n";

    fn parts(sample: &str) -> (&str, &str) {
        sample.split_at(sample.find("-----BEGIN PGP SIGNATURE").unwrap())
    }

    fn verdict(key: &str, signature: &str, document: &[u8], year: u16) -> Result<(), String> {
        let now = format!("{year}-06-01T00:00:00Z").parse().unwrap();
        Keys::parse(parts(key).0)?.verify(document, parts(signature).1.as_bytes(), now)
    }

    #[test]
    fn a_signature_verifies_only_with_a_valid_key_and_its_own_document() {
        let rsa = RSA_SUBKEY_FOR_A_YEAR;
        for sample in [rsa, ED25519] {
            assert_eq!(verdict(sample, sample, DOCUMENT, 2024), Ok(()));
            assert!(verdict(sample, sample, b"other", 2024).unwrap_err().contains("do not match"));
        }
        for (key, signature, year, complaint) in
            [(rsa, ED25519, 2024, "unknown key"), (REVOKED, REVOKED, 2024, "is revoked")]
        {
            assert!(verdict(key, signature, DOCUMENT, year).unwrap_err().contains(complaint));
        }
        assert_eq!(verdict(rsa, rsa, DOCUMENT, 2030), Ok(()));
        let mut expired = Keys::parse(parts(rsa).0).unwrap();
        expired.0.iter_mut().for_each(|key| key.expires = Some(key.created));
        let refusal = expired.verify(DOCUMENT, parts(rsa).1.as_bytes(), Timestamp::MAX);
        assert!(refusal.unwrap_err().contains("had expired"));
        assert!(Keys::parse("ssh-ed25519 AAAA").is_err_and(|why| why.contains("gpg --export")));
    }

    #[test]
    fn no_fuzzed_signature_verifies_another_document() {
        let samples = [RSA_SUBKEY_FOR_A_YEAR, ED25519].map(parts);
        let keys = Keys::parse(&samples.map(|it| it.0).concat()).unwrap();
        let seeds = samples.map(|(key, signature)| [key, signature].map(dearmoured));
        nigari_testing::bytes(&Vec::from_iter(seeds.into_iter().flatten().flatten()), |bytes| {
            Keys::read(bytes);
            assert!(keys.verify(b"other", bytes, Timestamp::UNIX_EPOCH).is_err());
        });
    }
}
