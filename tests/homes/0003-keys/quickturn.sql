BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE client_secrets (
	digest BLOB NOT NULL, 
	owner TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	session BLOB NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE dictionaries (
	glossary TEXT NOT NULL, 
	source TEXT NOT NULL, 
	target TEXT NOT NULL, 
	size INTEGER NOT NULL, 
	revision TEXT NOT NULL, 
	PRIMARY KEY (glossary, source, target), 
	FOREIGN KEY(glossary) REFERENCES glossaries (id) ON DELETE CASCADE
);
INSERT INTO "dictionaries" VALUES('c11afdc7-1c4d-442c-a6ff-565155f804ad','en','pt',1,'0564fe869c5377b5');
CREATE TABLE glossaries (
	id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	name TEXT NOT NULL, 
	is_default BOOLEAN NOT NULL, 
	created DATETIME NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "glossaries" VALUES('c11afdc7-1c4d-442c-a6ff-565155f804ad','95d32460c05467e8cd7c6eeae47f780be67c63427f5673dbcd035686c6a81e2b','shop',0,'2027-01-03 02:31:05.541029');
CREATE TABLE job_files (
	job TEXT NOT NULL, 
	name TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	data BLOB NOT NULL, 
	written DATETIME NOT NULL, 
	PRIMARY KEY (job, name, position)
);
CREATE TABLE jobs (
	id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	translator TEXT NOT NULL, 
	request JSON NOT NULL, 
	size INTEGER NOT NULL, 
	status TEXT NOT NULL, 
	source TEXT, 
	stage TEXT NOT NULL, 
	fraction FLOAT NOT NULL, 
	characters INTEGER NOT NULL, 
	seconds_remaining INTEGER, 
	error JSON, 
	strikes INTEGER NOT NULL, 
	created DATETIME NOT NULL, 
	expires DATETIME NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES('e4831302de5fee5a1d1f58004a8c6bbf','5bbaa185e23e64bb1208a08ee7a19029','95d32460c05467e8cd7c6eeae47f780be67c63427f5673dbcd035686c6a81e2b','firefox','{"name": "done.txt", "options": {"target": "pt", "source": "en", "format": "text", "ignore_tags": [], "split_sentences": true, "beam": 1, "alternatives": 0, "glossary": null, "context": "", "conversation": null, "owner": "95d32460c05467e8cd7c6eeae47f780be67c63427f5673dbcd035686c6a81e2b", "cache": true, "private": false}, "suffix": null, "encoding": null}',70,'done','en','finished',1.0,68,NULL,NULL,1,'2027-01-03 02:31:05.689666','2027-01-04 02:31:05.827016');
INSERT INTO "jobs" VALUES('18a3add7114b98733d49217dbdcb7a06','4d780808674ac74f2d00481a79c5f94a','9b94dc1a51a38769f135edf04033ad7f2f487b6c25929be7a861cfc1ab10cf98','firefox','{"name": "done.txt", "options": {"target": "pt", "source": "en", "format": "text", "ignore_tags": [], "split_sentences": true, "beam": 1, "alternatives": 0, "glossary": null, "context": "", "conversation": null, "owner": "9b94dc1a51a38769f135edf04033ad7f2f487b6c25929be7a861cfc1ab10cf98", "cache": true, "private": false}, "suffix": null, "encoding": null}',70,'done','en','finished',1.0,68,NULL,NULL,1,'2027-01-03 02:31:05.880642','2027-01-04 02:31:06.057620');
INSERT INTO "jobs" VALUES('1afbf559cdaed16ec544dd950837dbff','da30b9b60a959a4c0b69644ec507cecb','95d32460c05467e8cd7c6eeae47f780be67c63427f5673dbcd035686c6a81e2b','firefox','{"name": "half.txt", "options": {"target": "pt", "source": "en", "format": "text", "ignore_tags": [], "split_sentences": true, "beam": 1, "alternatives": 0, "glossary": "shop", "context": "", "conversation": null, "owner": "95d32460c05467e8cd7c6eeae47f780be67c63427f5673dbcd035686c6a81e2b", "cache": true, "private": false}, "suffix": null, "encoding": null}',5398,'running','en','reading',0.0,0,NULL,NULL,1,'2027-01-03 02:31:06.149361','2027-01-04 02:31:06.189807');
CREATE TABLE memory (
	digest BLOB NOT NULL, 
	owner TEXT NOT NULL, 
	target TEXT NOT NULL, 
	source TEXT NOT NULL, 
	text TEXT NOT NULL, 
	translation TEXT NOT NULL, 
	PRIMARY KEY (digest, owner, target)
);
INSERT INTO "memory" VALUES(X'5562ACC3063278B3A814B0D9B18DA9FD','','pt','en','Welcome back','Bem-vindo de volta');
INSERT INTO "memory" VALUES(X'D6D0F24063A5CFB04E69D00B96CFBF6F','95d32460c05467e8cd7c6eeae47f780be67c63427f5673dbcd035686c6a81e2b','pt','en','Good morning','Bom dia, Ana');
INSERT INTO "memory" VALUES(X'D6D0F24063A5CFB04E69D00B96CFBF6F','9b94dc1a51a38769f135edf04033ad7f2f487b6c25929be7a861cfc1ab10cf98','pt','en','Good morning','Bom dia, Beto');
CREATE TABLE revisions (
	owner TEXT NOT NULL, 
	revision TEXT NOT NULL, 
	PRIMARY KEY (owner)
);
INSERT INTO "revisions" VALUES('','bd46e9ea48b2f004');
INSERT INTO "revisions" VALUES('9b94dc1a51a38769f135edf04033ad7f2f487b6c25929be7a861cfc1ab10cf98','ffd01708c20664cc');
INSERT INTO "revisions" VALUES('95d32460c05467e8cd7c6eeae47f780be67c63427f5673dbcd035686c6a81e2b','c900055f27259d27');
CREATE TABLE terms (
	glossary TEXT NOT NULL, 
	source TEXT NOT NULL, 
	target TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	text TEXT NOT NULL, 
	translation TEXT NOT NULL, 
	PRIMARY KEY (glossary, source, target, position), 
	FOREIGN KEY(glossary, source, target) REFERENCES dictionaries (glossary, source, target) ON DELETE CASCADE
);
INSERT INTO "terms" VALUES('c11afdc7-1c4d-442c-a6ff-565155f804ad','en','pt',0,'parcel','embrulho');
CREATE INDEX ix_glossaries_owner ON glossaries (owner);
CREATE INDEX ix_jobs_owner ON jobs (owner);
CREATE INDEX ix_jobs_status ON jobs (status);
CREATE INDEX ix_jobs_expires ON jobs (expires);
CREATE INDEX ix_client_secrets_expires_at ON client_secrets (expires_at);
CREATE INDEX ix_client_secrets_owner ON client_secrets (owner);
COMMIT;
