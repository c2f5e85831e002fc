BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE dictionaries (
	glossary TEXT NOT NULL,
	source TEXT NOT NULL,
	target TEXT NOT NULL,
	size INTEGER NOT NULL,
	revision TEXT NOT NULL,
	PRIMARY KEY (glossary, source, target),
	FOREIGN KEY(glossary) REFERENCES glossaries (id) ON DELETE CASCADE
);
INSERT INTO "dictionaries" VALUES('40bc2124-ba6f-4d6c-bceb-935f124afd03','en','pt',2,'335b998e93b22062');
CREATE TABLE glossaries (
	id TEXT NOT NULL,
	owner TEXT NOT NULL,
	name TEXT NOT NULL,
	is_default BOOLEAN NOT NULL,
	created DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "glossaries" VALUES('40bc2124-ba6f-4d6c-bceb-935f124afd03','','shop',0,'2027-01-02 06:09:44.405316');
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
INSERT INTO "jobs" VALUES('a811e13b76ce1f20bb2763adb30118a8','69e2c3d3897b555363a34eb00bf8b983','','firefox','{"name": "done.txt", "options": {"target": "pt", "source": "en", "format": "text", "ignore_tags": [], "split_sentences": true, "beam": 1, "alternatives": 0, "glossary": null, "context": "", "conversation": null, "owner": "", "cache": true, "private": false}, "suffix": null, "encoding": null}',70,'done','en','finished',1.0,68,NULL,NULL,1,'2027-01-02 06:09:44.553749','2027-01-03 06:09:46.961949');
INSERT INTO "jobs" VALUES('39b1299c2623ec6c5a8a1b2e25e14b89','3a550fcf15866f0416942f00a6d3b877','ann','firefox','{"name": "half.txt", "options": {"target": "pt", "source": "en", "format": "text", "ignore_tags": [], "split_sentences": true, "beam": 1, "alternatives": 0, "glossary": "shop", "context": "", "conversation": null, "owner": "ann", "cache": true, "private": false}, "suffix": null, "encoding": null}',214,'running','en','reading',0.0,0,NULL,NULL,1,'2027-01-02 06:09:46.996563','2027-01-03 06:09:47.004703');
CREATE TABLE memory (
	digest BLOB NOT NULL,
	owner TEXT NOT NULL,
	target TEXT NOT NULL,
	source TEXT NOT NULL,
	text TEXT NOT NULL,
	translation TEXT NOT NULL,
	PRIMARY KEY (digest, owner, target)
);
INSERT INTO "memory" VALUES(X'D6D0F24063A5CFB04E69D00B96CFBF6F','','pt','en','Good morning','Bom dia a todos');
INSERT INTO "memory" VALUES(X'D6D0F24063A5CFB04E69D00B96CFBF6F','ann','pt','en','Good morning','Bom dia, Ana');
INSERT INTO "memory" VALUES(X'87F13644B9A447D92F6CF3DF72449A18','','zh-Hans','en','Thank you','谢谢');
CREATE TABLE revisions (
	owner TEXT NOT NULL,
	revision TEXT NOT NULL,
	PRIMARY KEY (owner)
);
INSERT INTO "revisions" VALUES('ann','8d99bc31cb9aabe0');
INSERT INTO "revisions" VALUES('','12ff6b5f9bbd3b18');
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
INSERT INTO "terms" VALUES('40bc2124-ba6f-4d6c-bceb-935f124afd03','en','pt',0,'parcel','embrulho');
INSERT INTO "terms" VALUES('40bc2124-ba6f-4d6c-bceb-935f124afd03','en','pt',1,'seller','lojista');
CREATE INDEX ix_glossaries_owner ON glossaries (owner);
CREATE INDEX ix_jobs_owner ON jobs (owner);
CREATE INDEX ix_jobs_expires ON jobs (expires);
CREATE INDEX ix_jobs_status ON jobs (status);
COMMIT;
