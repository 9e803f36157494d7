/* lockstep-dicom.so: the only code that knows DCMTK. It uses nothing of the binary's. */
#include "data/image/dicom/module.h"

#include <dcmtk/config/osconfig.h> /* before the others, which need it */

#include <dcmtk/dcmdata/dccodec.h>
#include <dcmtk/dcmdata/dcistrmb.h>
#include <dcmtk/dcmdata/dcrledrg.h>
#include <dcmtk/dcmdata/dctk.h>
#include <dcmtk/dcmjpeg/djdecode.h>
#include <dcmtk/dcmjpls/djdecode.h>

#include <cmath>
#include <cstdio>
#include <new>

struct DicomFile {
    DcmFileFormat contents;
};

namespace
{

struct Decoders {
    Decoders()
    {
        /* Colours are converted in one place for every syntax, and a new UID would look up the
         * host. */
        DJDecoderRegistration::registerCodecs(EDC_never, EUC_never);
        DJLSDecoderRegistration::registerCodecs(EJLSUC_never);
        DcmRLEDecoderRegistration::registerCodecs();
    }

    ~Decoders()
    {
        DJDecoderRegistration::cleanup();
        DJLSDecoderRegistration::cleanup();
        DcmRLEDecoderRegistration::cleanup();
    }
};

bool start()
{
    OFLog::configure(OFLogger::OFF_LOG_LEVEL);
    static Decoders registered;
    return dcmDataDict.isDictionaryLoaded();
}

uint16_t read_word(DcmItem &item, const DcmTagKey &tag)
{
    Uint16 value = 0;
    item.findAndGetUint16(tag, value);
    return value;
}

double read_real(DcmItem &item, const DcmTagKey &tag)
{
    Float64 value;
    return item.findAndGetFloat64(tag, value).good() ? value : NAN;
}

void read_code(DicomCode code, DcmItem &item, const DcmTagKey &tag)
{
    OFString value;
    item.findAndGetOFString(tag, value);
    snprintf(code, sizeof(DicomCode), "%s", OFStandard::toUpper(value).c_str());
}

DicomLut read_lut(DcmItem &dataset, const DcmTagKey &sequence, bool is_signed)
{
    DicomLut lut = {};
    DcmItem *item;
    if (dataset.findAndGetSequenceItem(sequence, item).bad())
        return lut;
    long descriptor[3] = {};
    for (unsigned i = 0; i < 3; i++)
        item->findAndGetLongInt(DCM_LUTDescriptor, descriptor[i], i);
    unsigned long count = 0;
    lut.is_present = item->findAndGetUint16Array(DCM_LUTData, lut.entries, &count).good() && count;
    lut.stored_count = count;
    lut.count = uint16_t(descriptor[0]) ? uint16_t(descriptor[0]) : 1 << 16;
    lut.first = is_signed ? int16_t(descriptor[1]) : int32_t(descriptor[1]);
    lut.bits = int32_t(descriptor[2]);
    return lut;
}

void describe(DicomImage *image, DcmItem &dataset)
{
    image->rows = read_word(dataset, DCM_Rows);
    image->columns = read_word(dataset, DCM_Columns);
    image->samples = read_word(dataset, DCM_SamplesPerPixel);
    image->bits_allocated = read_word(dataset, DCM_BitsAllocated);
    image->bits_stored = read_word(dataset, DCM_BitsStored);
    image->high_bit = read_word(dataset, DCM_HighBit);
    image->is_signed = read_word(dataset, DCM_PixelRepresentation);
    image->is_planar = read_word(dataset, DCM_PlanarConfiguration);
    dataset.findAndGetSint32(DCM_NumberOfFrames, image->frames);
    read_code(image->photometric, dataset, DCM_PhotometricInterpretation);
    read_code(image->voi_function, dataset, DCM_VOILUTFunction);
    read_code(image->presentation_shape, dataset, DCM_PresentationLUTShape);
    image->slope = read_real(dataset, DCM_RescaleSlope);
    image->intercept = read_real(dataset, DCM_RescaleIntercept);
    image->window_centre = read_real(dataset, DCM_WindowCenter);
    image->window_width = read_real(dataset, DCM_WindowWidth);
    image->modality_lut = read_lut(dataset, DCM_ModalityLUTSequence, image->is_signed);
    image->voi_lut = read_lut(dataset, DCM_VOILUTSequence, image->is_signed);
}

const char *unreadable_syntax(DcmFileFormat &contents)
{
    OFString uid;
    if (contents.getMetaInfo()->findAndGetOFString(DCM_TransferSyntaxUID, uid).bad())
        return nullptr;
    DcmXfer syntax(uid.c_str());
    bool is_readable = syntax.getXfer() != EXS_Unknown &&
                       (!syntax.isEncapsulated() ||
                        DcmCodecList::canChangeCoding(syntax.getXfer(), EXS_LittleEndianExplicit));
    return is_readable ? nullptr : syntax.getXferName();
}

OFCondition read_file(DcmFileFormat &contents, DicomImage *image, const void *bytes, size_t size,
                      bool decodes)
{
    DcmInputBufferStream stream;
    stream.setBuffer(bytes, offile_off_t(size));
    stream.setEos();
    contents.transferInit();
    OFCondition status = contents.readUntilTag(stream, EXS_Unknown, EGL_noChange, DCM_MaxReadLength,
                                               decodes ? DCM_UndefinedTagKey : DCM_PixelData);
    contents.transferEnd();
    image->unreadable_syntax = unreadable_syntax(contents);

    DcmDataset &dataset = *contents.getDataset();
    if (status.good() && decodes)
        status = dataset.chooseRepresentation(EXS_LittleEndianExplicit, nullptr);
    /* Only now, since decompressing may change the attributes. */
    describe(image, dataset);
    unsigned long count = 0;
    if (status.good() && decodes)
        dataset.findAndGetUint8Array(DCM_PixelData, image->pixels, &count);
    image->pixel_bytes = count;
    return status;
}

bool open_file(DicomFile **file, DicomImage *image, const void *bytes, size_t size, bool decodes,
               DicomFailure *failure)
{
    *file = nullptr;
    *image = {};
    OFCondition status;
    try {
        *file = new DicomFile;
        status = read_file((*file)->contents, image, bytes, size, decodes);
    } catch (const std::bad_alloc &) {
        status = EC_MemoryExhausted;
    } catch (...) {
        status = EC_CorruptedData;
    }
    bool is_cut_off = status == EC_StreamNotifyClient || status == EC_InvalidStream;
    failure->is_memory = status == EC_MemoryExhausted;
    snprintf(failure->cause, sizeof failure->cause, "%s",
             is_cut_off ? "it is cut off" : status.text());
    return status.good();
}

void close_file(DicomFile *file)
{
    delete file;
}

} // namespace

extern "C" const DicomModule lockstep_dicom_module = {
    DICOM_MODULE_VERSION, "DCMTK " OFFIS_DCMTK_VERSION, start, open_file, close_file};
